//! Makes a table of another library's Arrow data, without copying it.
#![expect(unsafe_code, reason = "Arrow's C interface passes pointers")]

use arrow::array::{RecordBatch, RecordBatchReader, StructArray};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow::ffi_stream::RecordBatchStreamReader;
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::MemTable;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::exception;
use crate::stream::CAPSULE;

/// A stream is read to its end now, since it may not be readable twice.
pub(crate) fn table(data: &Bound<'_, PyAny>) -> PyResult<MemTable> {
    if !data.hasattr("__arrow_c_stream__")? {
        let batch = batch(data)?;
        return MemTable::try_new(batch.schema(), vec![vec![batch]]).map_err(exception);
    }
    let capsule = data
        .call_method0("__arrow_c_stream__")?
        .cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(CAPSULE))?;
    // SAFETY: by its name the capsule holds a stream. This moves it out and leaves a released one.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream.cast().as_ptr()) };
    let (py, mut reader, mut batches) = (data.py(), reader.map_err(exception)?, vec![]);
    while let Some(batch) = py.detach(|| reader.next()) {
        py.check_signals()?;
        batches.push(batch.map_err(exception)?);
    }
    MemTable::try_new(reader.schema(), vec![batches]).map_err(exception)
}

fn batch(data: &Bound<'_, PyAny>) -> PyResult<RecordBatch> {
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        data.call_method0("__arrow_c_array__")?.extract()?;
    let schema = schema
        .pointer_checked(Some(c"arrow_schema"))?
        .cast::<FFI_ArrowSchema>();
    let array = array
        .pointer_checked(Some(c"arrow_array"))?
        .cast::<FFI_ArrowArray>();
    // SAFETY: by their names the capsules, which are still alive, hold an array and its schema.
    let array = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.as_ptr()), schema.as_ref()) };
    let array = array.map_err(exception)?;
    if !matches!(array.data_type(), DataType::Struct(_)) || array.null_count() > 0 {
        return Err(PyTypeError::new_err(
            "A table needs named columns, but this is an array",
        ));
    }
    Ok(StructArray::from(array).into())
}
