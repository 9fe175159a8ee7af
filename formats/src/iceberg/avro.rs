//! Reads an Avro file as its writer laid it out.
//!
//! The `iceberg` crate fits each record to a schema of its own, by the fields' names. That is slow,
//! and it reads null for a partition whose name the writer had to escape. `apache_avro` alone
//! rejects names that Iceberg allows, and misreads its UUIDs.
//! `arrow_avro` rejects the non-ASCII names that pyiceberg writes, and can hang on a damaged block.

use std::collections::HashMap;
use std::rc::Rc;

use apache_avro::Codec;
use datafusion::common::{
    DataFusionError, Result, exec_datafusion_err, exec_err, not_impl_datafusion_err,
};
use serde_json::Value as Json;

use crate::storage::external;

const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: usize = 16;

/// Gives `each` the records of a file, in order.
pub(super) fn read(file: &[u8], mut each: impl FnMut(&Value<'_>) -> Result<()>) -> Result<()> {
    let Some(mut input) = file.strip_prefix(MAGIC).map(Input) else {
        return exec_err!("It is not an Avro file");
    };
    let header = input.items(|input| Ok((input.bytes()?, input.bytes()?)))?;
    let setting = |name: &str| {
        let found = header.iter().find(|(key, _)| *key == name.as_bytes());
        found.map(|(_, value)| String::from_utf8_lossy(value))
    };
    let schema = setting("avro.schema").ok_or_else(damaged)?;
    let schema: Json = serde_json::from_str(&schema).map_err(external)?;
    let shape = Shape::of(&schema, &mut HashMap::new())
        .ok_or_else(|| exec_datafusion_err!("Its Avro schema is invalid"))?;
    let codec = match setting("avro.codec") {
        Some(name) => name.parse::<Codec>().map_err(|_| {
            not_impl_datafusion_err!("It is compressed with {name}, which cannot be read")
        })?,
        None => Codec::Null,
    };
    let marker = input.take(MARKER_BYTES)?;
    while !input.0.is_empty() {
        let (count, mut block) = (input.length()?, input.bytes()?.to_vec());
        if input.take(MARKER_BYTES)? != marker {
            return Err(damaged());
        }
        codec.decompress(&mut block).map_err(external)?;
        let mut records = Input(&block);
        for _ in 0..count {
            each(&records.value(&shape)?)?;
        }
        if !records.0.is_empty() {
            return Err(damaged());
        }
    }
    Ok(())
}

fn damaged() -> DataFusionError {
    exec_datafusion_err!("Its Avro data is damaged or cut short")
}

/// How a value is encoded. What it means is for the table's schema to say.
#[derive(Clone)]
enum Shape {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    Bytes,
    Fixed(usize),
    Union(Rc<[Shape]>),
    Array(Rc<Shape>),
    Record(Rc<[Field]>),
}

pub(super) struct Field {
    name: String,
    id: Option<i64>,
    shape: Shape,
}

impl Shape {
    /// `named` has the types that were defined before, without their namespaces.
    fn of(schema: &Json, named: &mut HashMap<String, Self>) -> Option<Self> {
        let shape = match (schema, schema["type"].as_str()) {
            (Json::String(name), _) => match name.as_str() {
                "null" => Self::Null,
                "boolean" => Self::Boolean,
                "int" | "long" => Self::Integer,
                "float" => Self::Float,
                "double" => Self::Double,
                "bytes" | "string" => Self::Bytes,
                name => named.get(name.rsplit('.').next()?)?.clone(),
            },
            (Json::Array(branches), _) => {
                let branches = branches.iter().map(|branch| Self::of(branch, named));
                Self::Union(branches.collect::<Option<_>>()?)
            }
            (_, Some("enum")) => Self::Integer,
            (_, Some("fixed")) => Self::Fixed(schema["size"].as_u64()?.try_into().ok()?),
            (_, Some("array")) => Self::Array(Rc::new(Self::of(&schema["items"], named)?)),
            (_, Some("map")) => {
                let value = Self::of(&schema["values"], named)?;
                let entry = [("key", Self::Bytes), ("value", value)].map(|(name, shape)| Field {
                    name: name.to_owned(),
                    id: None,
                    shape,
                });
                Self::Array(Rc::new(Self::Record(Rc::from(entry))))
            }
            (_, Some("record")) => {
                let fields = schema["fields"].as_array()?.iter().map(|field| {
                    Some(Field {
                        name: field["name"].as_str()?.to_owned(),
                        id: field["field-id"].as_i64(),
                        shape: Self::of(&field["type"], named)?,
                    })
                });
                Self::Record(fields.collect::<Option<_>>()?)
            }
            _ => Self::of(schema.get("type")?, named)?,
        };
        if let Some(name) = schema["name"].as_str() {
            named.insert(name.rsplit('.').next()?.to_owned(), shape.clone());
        }
        Some(shape)
    }
}

pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
    Array(Vec<Value<'a>>),
    Record(&'a [Field], Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    /// A record's field, unless it is missing or null.
    pub(super) fn get(&self, name: &str) -> Option<&Self> {
        let Self::Record(fields, values) = self else {
            return None;
        };
        let position = fields.iter().position(|field| field.name == name)?;
        Some(&values[position]).filter(|value| !matches!(value, Self::Null))
    }

    /// A record's field that has this `id`, or else the one at `position`.
    pub(super) fn by_id(&self, id: i32, position: usize) -> Option<&Self> {
        let Self::Record(fields, values) = self else {
            return None;
        };
        let found = (fields.iter()).position(|field| field.id == Some(i64::from(id)));
        values.get(found.unwrap_or(position))
    }

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        match self.get(name)? {
            Self::Boolean(flag) => Some(*flag),
            _ => None,
        }
    }

    pub(super) fn as_number<T: TryFrom<i64>>(&self) -> Option<T> {
        match self {
            Self::Integer(number) => T::try_from(*number).ok(),
            _ => None,
        }
    }

    pub(super) fn number<T: TryFrom<i64>>(&self, name: &str) -> Option<T> {
        self.get(name)?.as_number()
    }

    pub(super) fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        match self.get(name)? {
            Self::Bytes(bytes) => Some(*bytes),
            _ => None,
        }
    }

    pub(super) fn text(&self, name: &str) -> Option<&'a str> {
        std::str::from_utf8(self.bytes(name)?).ok()
    }

    pub(super) fn list(&self, name: &str) -> &[Self] {
        match self.get(name) {
            Some(Self::Array(items)) => items.as_slice(),
            _ => &[],
        }
    }

    /// A field that must be there, as `read` gives it.
    pub(super) fn need<'s, T>(
        &'s self,
        name: &'s str,
        read: impl FnOnce(&'s Self, &'s str) -> Option<T>,
    ) -> Result<T> {
        read(self, name).ok_or_else(|| exec_datafusion_err!("An entry has no valid {name}"))
    }
}

/// The bytes that are left to read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(length).ok_or_else(damaged)?;
        self.0 = rest;
        Ok(taken)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| damaged())
    }

    /// Seven bits to a byte, with the sign in the lowest bit.
    fn integer(&mut self) -> Result<i64> {
        let mut bits = 0_u64;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.array::<1>()?;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1).cast_signed() ^ -((bits & 1).cast_signed()));
            }
        }
        Err(damaged())
    }

    fn length(&mut self) -> Result<usize> {
        usize::try_from(self.integer()?).map_err(|_| damaged())
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    /// An array or a map. It comes in runs, and a negative count is followed by its run's size.
    fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![];
        loop {
            let count = self.integer()?;
            if count == 0 {
                return Ok(items);
            }
            if count < 0 {
                self.length()?;
            }
            if count.unsigned_abs() > self.0.len() as u64 {
                return Err(damaged());
            }
            for _ in 0..count.unsigned_abs() {
                items.push(item(self)?);
            }
        }
    }

    fn value(&mut self, shape: &'a Shape) -> Result<Value<'a>> {
        Ok(match shape {
            Shape::Null => Value::Null,
            Shape::Boolean => Value::Boolean(self.array::<1>()? != [0]),
            Shape::Integer => Value::Integer(self.integer()?),
            Shape::Float => Value::Float(f32::from_le_bytes(self.array()?)),
            Shape::Double => Value::Double(f64::from_le_bytes(self.array()?)),
            Shape::Bytes => Value::Bytes(self.bytes()?),
            Shape::Fixed(length) => Value::Bytes(self.take(*length)?),
            Shape::Union(branches) => {
                let branch = branches.get(self.length()?).ok_or_else(damaged)?;
                self.value(branch)?
            }
            Shape::Array(item) => {
                let item: &'a Shape = item;
                Value::Array(self.items(|input| input.value(item))?)
            }
            Shape::Record(fields) => {
                let mut values = Vec::with_capacity(fields.len());
                for field in fields.iter() {
                    values.push(self.value(&field.shape)?);
                }
                Value::Record(fields, values)
            }
        })
    }
}
