//! A table's columns, and how each is found in a file that was written under another schema.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::cast_with_options;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// A column, or a field of a struct.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) is_nullable: bool,
    /// Its field id in files, if the table goes by those.
    pub(crate) id: Option<i32>,
    /// What files call it, where there is no id to go by.
    pub(crate) stored_names: Vec<String>,
    /// Its value in files that lack it, if not null.
    pub(crate) default: Option<ScalarValue>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Primitive(DataType),
    Struct(Vec<Column>),
    List(Box<Kind>),
    Map(Box<[Kind; 2]>),
    /// What makes it unreadable, such as "the type variant". The other columns can be read.
    Refused(String),
}

pub(crate) fn schema_of(columns: &[Column]) -> SchemaRef {
    let field = |c: &Column| Field::new(&c.name, c.kind.data_type(), c.is_nullable);
    Arc::new(Schema::new(Fields::from_iter(columns.iter().map(field))))
}

/// Gives columns of strings and bytes the types that DataFusion reads from Parquet by default.
pub(crate) fn use_views(columns: &mut [Column]) {
    for column in columns {
        match &mut column.kind {
            Kind::Primitive(text @ DataType::Utf8) => *text = DataType::Utf8View,
            Kind::Primitive(bytes @ DataType::Binary) => *bytes = DataType::BinaryView,
            _ => {}
        }
    }
}

impl Column {
    /// Its value in a file that lacks it.
    pub(crate) fn filler(&self) -> Result<ScalarValue> {
        match &self.default {
            Some(value) => value.cast_to(&self.kind.data_type()),
            None => ScalarValue::try_new_null(&self.kind.data_type()),
        }
    }

    /// Its values among the `arrays` of a file or a struct, as the table has them.
    pub(crate) fn take(
        &self,
        stored: &Stored,
        arrays: &[ArrayRef],
        rows: usize,
    ) -> Result<ArrayRef> {
        match stored.position(self) {
            Some(position) => self.kind.conform(&arrays[position]),
            None => self.filler()?.to_array_of_size(rows),
        }
    }
}

/// Nested fields are all nullable: writers disagree with their own logs about that.
pub(crate) fn struct_fields(children: &[Column]) -> Fields {
    let field = |child: &Column| Field::new(&child.name, child.kind.data_type(), true);
    children.iter().map(field).collect()
}

fn list_element(element: &Kind) -> FieldRef {
    Arc::new(Field::new("element", element.data_type(), true))
}

fn map_fields([key, value]: &[Kind; 2]) -> Fields {
    let key = Field::new("key", key.data_type(), false);
    vec![key, Field::new("value", value.data_type(), true)].into()
}

fn map_entries(kinds: &[Kind; 2]) -> FieldRef {
    Arc::new(Field::new_struct("key_value", map_fields(kinds), false))
}

impl Kind {
    pub(crate) fn data_type(&self) -> DataType {
        match self {
            Self::Primitive(data_type) => data_type.clone(),
            Self::Struct(children) => DataType::Struct(struct_fields(children)),
            Self::List(element) => DataType::List(list_element(element)),
            Self::Map(kinds) => DataType::Map(map_entries(kinds), false),
            Self::Refused(_) => DataType::Binary,
        }
    }

    pub(crate) fn refusal(&self) -> Option<&str> {
        match self {
            Self::Primitive(_) => None,
            Self::Struct(children) => children.iter().find_map(|child| child.kind.refusal()),
            Self::List(element) => element.refusal(),
            Self::Map(kinds) => kinds.iter().find_map(Self::refusal),
            Self::Refused(reason) => Some(reason),
        }
    }

    /// Whether a cast from `stored`, which pairs fields by name, gives what [`Self::conform`] does.
    pub(crate) fn is_cast_of(&self, stored: &DataType) -> bool {
        match (self, stored) {
            (Self::Primitive(_), _) => true,
            (Self::Struct(children), DataType::Struct(fields)) => {
                let stored = Stored::new(fields);
                let is_paired = |child: &Column| match fields.find(&child.name) {
                    Some((position, field)) => {
                        stored.position(child) == Some(position)
                            && child.kind.is_cast_of(field.data_type())
                    }
                    None => stored.position(child).is_none() && child.default.is_none(),
                };
                let is_stored = |child| stored.position(child).is_some();
                children.iter().all(is_paired) && children.iter().any(is_stored)
            }
            (Self::List(element), DataType::List(field)) => element.is_cast_of(field.data_type()),
            _ => false,
        }
    }

    /// Renames, reorders, fills and widens what a file holds.
    pub(crate) fn conform(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let (rows, nulls) = (array.len(), array.nulls().cloned());
        Ok(match (self, array.data_type()) {
            (_, DataType::Null) => new_null_array(&self.data_type(), rows),
            (Self::Primitive(wanted), _) => {
                cast_with_options(array, wanted, &DEFAULT_CAST_OPTIONS)?
            }
            (Self::Struct(children), DataType::Struct(fields)) => {
                let (stored, arrays) = (Stored::new(fields), array.as_struct().columns());
                let arrays = children.iter().map(|c| c.take(&stored, arrays, rows));
                let (fields, arrays) = (struct_fields(children), arrays.collect::<Result<_>>()?);
                Arc::new(StructArray::try_new_with_length(
                    fields, arrays, nulls, rows,
                )?)
            }
            (Self::List(element), DataType::List(_)) => {
                let list = array.as_list::<i32>();
                let (offsets, values) = (list.offsets().clone(), element.conform(list.values())?);
                Arc::new(ListArray::try_new(
                    list_element(element),
                    offsets,
                    values,
                    nulls,
                )?)
            }
            (Self::Map(kinds), DataType::Map(..)) => {
                let map = array.as_map();
                let arrays = vec![
                    kinds[0].conform(map.keys())?,
                    kinds[1].conform(map.values())?,
                ];
                let entries = StructArray::try_new(map_fields(kinds), arrays, None)?;
                let offsets = map.offsets().clone();
                Arc::new(MapArray::try_new(
                    map_entries(kinds),
                    offsets,
                    entries,
                    nulls,
                    false,
                )?)
            }
            (_, stored) => {
                return exec_err!(
                    "A file has {stored} where the table has {}",
                    self.data_type()
                );
            }
        })
    }
}

/// The fields of a file, or of a struct in it.
pub(crate) struct Stored<'a> {
    ids: HashMap<i32, usize>,
    /// With whether the field has an id.
    names: HashMap<&'a str, (usize, bool)>,
    fields: &'a Fields,
}

impl<'a> Stored<'a> {
    pub(crate) fn new(fields: &'a Fields) -> Self {
        let (mut ids, mut names) = (HashMap::new(), HashMap::new());
        for (position, field) in fields.iter().enumerate() {
            let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY);
            let id = id.and_then(|id| id.parse::<i32>().ok());
            ids.extend(id.map(|id| (id, position)));
            names.insert(field.name().as_str(), (position, id.is_some()));
        }
        Self { ids, names, fields }
    }

    pub(crate) fn has_ids(&self) -> bool {
        !self.ids.is_empty()
    }

    pub(crate) fn position(&self, column: &Column) -> Option<usize> {
        let names = || column.stored_names.iter();
        let mut named = names().filter_map(|name| self.names.get(name.as_str()).copied());
        match column.id {
            // A field with another id is another column, whatever its name.
            Some(id) => (self.ids.get(&id).copied())
                .or_else(|| named.find_map(|(position, has_id)| (!has_id).then_some(position))),
            // Only Delta goes by names alone, and it ignores their case.
            None => named.next().map(|(position, _)| position).or_else(|| {
                let is_alike = |field: &FieldRef| {
                    names().any(|name| name.to_lowercase() == field.name().to_lowercase())
                };
                self.fields.iter().position(is_alike)
            }),
        }
    }
}
