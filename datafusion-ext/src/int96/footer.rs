//! A footer in which the `INT96` columns are plain bytes. Their pages are the same either way.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema, TimeUnit};
use datafusion::parquet::arrow::{
    ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema,
};
use datafusion::parquet::basic::{ColumnOrder, Type as PhysicalType};
use datafusion::parquet::data_type::{AsBytes, Int96};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, RowGroupMetaData,
};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use super::convert::since_epoch;
use super::{LEAVES, WIDTH};

/// `footer` itself, unless one of the `used` columns could overflow.
pub(crate) fn as_bytes(
    footer: Arc<ParquetMetaData>,
    used: &Fields,
) -> Result<Arc<ParquetMetaData>> {
    let file = footer.file_metadata();
    let columns = file.schema_descr().columns();
    let leaves = (0..columns.len()).filter(|leaf| {
        columns[*leaf].physical_type() == PhysicalType::INT96 && !has_safe_bounds(&footer, *leaf)
    });
    let leaves: Vec<_> = leaves.collect();
    let is_used = |leaf: &usize| used.find(&columns[*leaf].path().parts()[0]).is_some();
    // An Arrow writer has said in which unit it had them, and they are read in that.
    let mut pairs = file.key_value_metadata().into_iter().flatten();
    if !leaves.iter().any(is_used) || pairs.any(|pair| pair.key == ARROW_SCHEMA_META_KEY) {
        return Ok(footer);
    }

    let root = retype(&file.schema_descr().root_schema_ptr(), &leaves, &mut 0);
    let schema = Arc::new(SchemaDescriptor::new(root));
    let group = |group: &RowGroupMetaData| {
        let mut chunks = group.columns().to_vec();
        for leaf in &leaves {
            chunks[*leaf] = retype_chunk(&chunks[*leaf], schema.column(*leaf))?;
        }
        let mut builder = RowGroupMetaData::builder(Arc::clone(&schema))
            .set_num_rows(group.num_rows())
            .set_total_byte_size(group.total_byte_size())
            .set_sorting_columns(group.sorting_columns().cloned())
            .set_column_metadata(chunks);
        if let Some(ordinal) = group.ordinal() {
            builder = builder.set_ordinal(ordinal);
        }
        if let Some(offset) = group.file_offset() {
            builder = builder.set_file_offset(offset);
        }
        builder.build()
    };
    let groups = footer.row_groups().iter().map(group);
    let groups = groups.collect::<Result<_>>()?;

    let mut pairs = file.key_value_metadata().cloned().unwrap_or_default();
    pairs.push(marked_schema(&schema, &leaves)?);
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(Into::into),
        Some(pairs),
        schema,
        file.column_orders().cloned(),
    );
    let builder = ParquetMetaData::new(file, groups).into_builder();
    let index = footer.page_index().cloned();
    Ok(Arc::new(builder.set_page_index(index).build()))
}

/// The Arrow schema, as an Arrow writer would store it, with [`LEAVES`].
fn marked_schema(schema: &SchemaDescriptor, leaves: &[usize]) -> Result<KeyValue> {
    let mut fields = parquet_to_arrow_schema(schema, None)?.fields().to_vec();
    if let Some(first) = fields.get_mut(schema.get_column_root_idx(leaves[0])) {
        let list = Vec::from_iter(leaves.iter().map(usize::to_string)).join(",");
        Arc::make_mut(first).metadata_mut().insert(LEAVES, list);
    }
    let encoded = encode_arrow_schema(&Schema::new(fields));
    Ok(KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encoded))
}

/// Few writers give bounds in order. Those are worth keeping, since a scan prunes by them.
fn has_safe_bounds(footer: &ParquetMetaData, leaf: usize) -> bool {
    let fits = |bound: Option<&Int96>| {
        bound.is_some_and(|bound| since_epoch(bound.as_bytes(), TimeUnit::Nanosecond).is_some())
    };
    footer.file_metadata().column_order(leaf) == ColumnOrder::INT96_TIMESTAMP_ORDER
        && footer.row_groups().iter().all(|group| {
            matches!(group.column(leaf).statistics(),
                Some(Statistics::Int96(bounds)) if fits(bounds.min_opt()) && fits(bounds.max_opt()))
        })
}

/// `next` is the number of the first leaf in `node`.
fn retype(node: &TypePtr, leaves: &[usize], next: &mut usize) -> TypePtr {
    let mut retyped = Type::clone(node);
    match &mut retyped {
        Type::GroupType { fields, .. } => {
            (fields.iter_mut()).for_each(|field| *field = retype(field, leaves, next));
        }
        Type::PrimitiveType {
            physical_type,
            type_length,
            ..
        } => {
            if leaves.contains(next) {
                (*physical_type, *type_length) = (PhysicalType::FIXED_LEN_BYTE_ARRAY, WIDTH);
            }
            *next += 1;
        }
    }
    Arc::new(retyped)
}

fn retype_chunk(chunk: &ColumnChunkMetaData, column: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    let nulls = chunk.statistics().and_then(Statistics::null_count_opt);
    let statistics = Statistics::fixed_len_byte_array(None, None, None, nulls, false);
    ColumnChunkMetaData::builder(column)
        .set_statistics(statistics)
        .set_encodings_mask(*chunk.encodings_mask())
        .set_compression_codec(chunk.compression_codec())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_offset_index_offset(chunk.offset_index_offset())
        .set_offset_index_length(chunk.offset_index_length())
        .build()
}
