//! A parameter's value, as `_params.py` sends it.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub(crate) enum Param {
    /// An Arrow type's name, and text that casts to it.
    Text(String, Option<String>),
    Binary {
        #[pyo3(item)]
        bytes: Vec<u8>,
    },
    List {
        #[pyo3(item)]
        items: Vec<Param>,
    },
}

impl Param {
    pub(crate) fn scalar(self) -> Result<ScalarValue> {
        match self {
            Self::Text(_, None) => Ok(ScalarValue::Null),
            Self::Text(kind, Some(text)) => ScalarValue::try_from_string(text, &kind.parse()?),
            Self::Binary { bytes } => Ok(ScalarValue::Binary(Some(bytes))),
            Self::List { items } => {
                let items = items
                    .into_iter()
                    .map(Self::scalar)
                    .collect::<Result<Vec<_>>>()?;
                let kinds = items.iter().map(ScalarValue::data_type);
                let kind = match &Vec::from_iter(kinds.filter(|kind| !kind.is_null()))[..] {
                    [] => DataType::Null,
                    kinds => type_union_resolution(kinds).ok_or_else(|| {
                        plan_datafusion_err!("The list's items have no common type")
                    })?,
                };
                let items = items
                    .iter()
                    .map(|item| item.cast_to(&kind))
                    .collect::<Result<Vec<_>>>()?;
                Ok(ScalarValue::List(ScalarValue::new_list_nullable(
                    &items, &kind,
                )))
            }
        }
    }
}
