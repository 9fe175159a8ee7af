//! Turns an error into the exception for its cause.

use datafusion::common::DataFusionError;
use datafusion_readahead_cli::without_signatures;
use pyo3::{PyErr, import_exception};

import_exception!(datafusion_readahead._errors, Error);
import_exception!(datafusion_readahead._errors, SqlError);
import_exception!(datafusion_readahead._errors, StoreError);

pub(crate) fn exception(error: impl Into<DataFusionError>) -> PyErr {
    use DataFusionError::{Configuration, IoError, NotImplemented, Plan, SQL, SchemaError};
    let error = error.into();
    let message = without_signatures(&error.to_string());
    let first: &dyn std::error::Error = &error;
    let mut causes = std::iter::successors(Some(first), |&error| error.source());
    match error.find_root() {
        IoError(_) | DataFusionError::ObjectStore(_) => StoreError::new_err(message),
        _ if causes.any(|cause| cause.is::<object_store::Error>()) => StoreError::new_err(message),
        Configuration(_) | NotImplemented(_) | Plan(_) | SQL(..) | SchemaError(..) => {
            SqlError::new_err(message)
        }
        _ => Error::new_err(message),
    }
}
