//! Rewrites a scan's expressions for a file whose `INT96` columns are bytes.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::physical_expr::expressions::{CastExpr, Column, IsNotNullExpr, IsNullExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

use super::convert::FromInt96;
use super::{BYTES, LEAVES};

type Expression = Arc<dyn PhysicalExpr>;

/// Wraps a table's own adapters, which see timestamps where the file has bytes.
#[derive(Debug)]
pub(crate) struct Int96Adapters(Arc<dyn PhysicalExprAdapterFactory>);

impl Int96Adapters {
    pub(crate) fn around(own: Option<&Arc<dyn PhysicalExprAdapterFactory>>) -> Arc<Self> {
        let default = || Arc::new(DefaultPhysicalExprAdapterFactory) as _;
        Arc::new(Self(own.cloned().unwrap_or_else(default)))
    }
}

impl PhysicalExprAdapterFactory for Int96Adapters {
    fn create(&self, table: SchemaRef, stored: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let Some(leaves) = (stored.fields().iter()).find_map(|f| f.metadata().get(LEAVES)) else {
            return self.0.create(table, stored);
        };
        let (leaves, mut next) = (Vec::from_iter(leaves.split(',').flat_map(str::parse)), 0);
        let fields = stored.fields().iter().map(|field| {
            let unit = match table.field_with_name(field.name()).map(Field::data_type) {
                Ok(DataType::Timestamp(unit, _)) => *unit,
                _ => TimeUnit::Nanosecond,
            };
            let mut field = with_timestamps(field, unit, &leaves, &mut next);
            Arc::make_mut(&mut field).metadata_mut().remove(LEAVES);
            field
        });
        let typed = Schema::new_with_metadata(Vec::from_iter(fields), stored.metadata().clone());
        let typed = Arc::new(typed);
        let own = self.0.create(table, Arc::clone(&typed))?;
        Ok(Arc::new(Adapter { own, typed, stored }))
    }

    /// A plan that is serialized loses its readers too. `restore_plan` brings back both.
    fn is_equivalent_to_default(&self) -> bool {
        self.0.is_equivalent_to_default()
    }
}

fn retyped(field: &FieldRef, kind: DataType) -> FieldRef {
    Arc::new(Field::clone(field).with_data_type(kind))
}

/// `next` is the number of the first leaf in `field`.
fn with_timestamps(
    field: &FieldRef,
    unit: TimeUnit,
    leaves: &[usize],
    next: &mut usize,
) -> FieldRef {
    let mut visit = |child: &FieldRef| with_timestamps(child, unit, leaves, next);
    let kind = match field.data_type() {
        DataType::Struct(children) => DataType::Struct(children.iter().map(visit).collect()),
        DataType::List(element) => DataType::List(visit(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(visit(entries), *is_sorted),
        other => {
            *next += 1;
            match *other == BYTES && leaves.contains(&(*next - 1)) {
                true => DataType::Timestamp(unit, None),
                false => other.clone(),
            }
        }
    };
    retyped(field, kind)
}

/// The `target` of a cast, with bytes wherever its `source` has them for a timestamp.
/// `None` if it changes the kind of list or map that they lie in.
fn with_bytes(target: &FieldRef, typed: &DataType, source: &DataType) -> Option<FieldRef> {
    use DataType::{List, Struct};
    let kind = match (target.data_type(), typed, source) {
        _ if typed == source => return Some(Arc::clone(target)),
        (target, _, &BYTES) if !target.is_nested() => BYTES,
        (List(target), List(typed), List(source)) => {
            List(with_bytes(target, typed.data_type(), source.data_type())?)
        }
        (Struct(targets), Struct(typed), Struct(source)) => {
            let child = |target: &FieldRef| match typed.find(target.name()) {
                Some((n, typed)) => with_bytes(target, typed.data_type(), source[n].data_type()),
                None => Some(Arc::clone(target)),
            };
            Struct(targets.iter().map(child).collect::<Option<_>>()?)
        }
        _ => return None,
    };
    Some(retyped(target, kind))
}

#[derive(Debug)]
struct Adapter {
    own: Arc<dyn PhysicalExprAdapter>,
    typed: SchemaRef,
    stored: SchemaRef,
}

impl Adapter {
    /// `expr` on the stored types, if it only picks a column or a part of one. A conversion
    /// goes around all of that, or the scan would no longer see which leaves it needs.
    fn on_bytes(&self, expr: &Expression) -> Result<Option<Expression>> {
        if expr.is::<Column>() {
            return Ok(Some(Arc::clone(expr)));
        }
        if let Some(cast) = expr.downcast_ref::<CastExpr>()
            && cast.cast_type().is_nested()
            && let Some(input) = self.on_bytes(cast.expr())?
        {
            let (typed, stored) = (
                cast.expr().data_type(&self.typed)?,
                input.data_type(&self.stored)?,
            );
            let target = with_bytes(cast.target_field(), &typed, &stored);
            return Ok(
                target.map(|to| Arc::new(cast.with_new_expr_and_target_field(input, to)) as _)
            );
        }
        if let Some(get) = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())
            && let [whole, names @ ..] = get.args()
            && matches!(whole.data_type(&self.typed)?, DataType::Struct(_))
            && let Some(whole) = self.on_bytes(whole)?
        {
            let (function, options) = (get.fun().clone(), get.config_options().clone());
            let args = [&[whole], names].concat();
            let get =
                ScalarFunctionExpr::try_new(function.into(), args, &self.stored, options.into());
            return Ok(Some(Arc::new(get?)));
        }
        Ok(None)
    }

    /// `None` if `expr` itself needs no change.
    fn convert(&self, expr: &Expression) -> Result<Option<Expression>> {
        // Null counts still prune then.
        if expr.is::<IsNullExpr>() || expr.is::<IsNotNullExpr>() {
            let test = |input| Arc::clone(expr).with_new_children(vec![input]);
            return self.on_bytes(expr.children()[0])?.map(test).transpose();
        }
        let Some(input) = self.on_bytes(expr)? else {
            return Ok(None);
        };
        let field = expr.return_field(&self.typed)?;
        Ok(Some(
            match input.data_type(&self.stored)? == *field.data_type() {
                true => input,
                false => Arc::new(FromInt96 { input, field }),
            },
        ))
    }
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Expression) -> Result<Expression> {
        let convert = |expr| {
            Ok(match self.convert(&expr)? {
                Some(converted) => Transformed::new(converted, true, TreeNodeRecursion::Jump),
                None => Transformed::no(expr),
            })
        };
        self.own.rewrite(expr)?.transform_down(convert).data()
    }
}
