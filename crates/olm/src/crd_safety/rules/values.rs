//! A resource's values as a rule sees them.

use std::any::Any;
use std::cmp::Ordering;
use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::traits::{Adder, Comparer, Subtractor};
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, DURATION_TYPE, Kind,
    TIMESTAMP_TYPE, Type,
};
use cel::common::value::{CowVal, StaticVal, Val};
use serde_json::Value;

use super::Typed;
use crate::crd_safety::formats;
use crate::json::text;

/// `None` if a string does not have its format.
pub(super) fn of<'a>(typed: Typed<'a>) -> Option<Box<dyn Val + 'a>> {
    let Typed { value, schema } = typed;
    Some(match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => match (text(&schema["type"]), number.as_i64()) {
            ("integer", None) => Box::new(CelInt::from(number.as_f64()? as i64)),
            ("number", _) | (_, None) => Box::new(CelDouble::from(number.as_f64()?)),
            (_, Some(integer)) => Box::new(CelInt::from(integer)),
        },
        Value::String(string) => match text(&schema["format"]) {
            "byte" => Box::new(CelBytes::from(formats::bytes(string)?)),
            "date" => Box::new(Measure::timestamp(&format!("{string}T00:00:00Z"))?),
            "date-time" => Box::new(Measure::timestamp(string)?),
            "duration" => Box::new(Measure::Duration(formats::duration(string)?)),
            _ => Box::new(CelString::from(string.as_str())),
        },
        Value::Array(items) => {
            Box::new(CelList::from((0..items.len()).map(|at| of(typed.item(at))).collect::<Option<Vec<_>>>()?))
        }
        Value::Object(fields) => {
            // To `has`, a field that is null is not there. A key of a map is.
            let present = fields.iter().filter(|(name, it)| !it.is_null() || schema["properties"][name].is_null());
            let entries = present.map(|(name, _)| Some((CelMapKey::from(name.as_str()), of(typed.field(name))?)));
            Box::new(CelMap::from(entries.collect::<Option<HashMap<_, _>>>()?))
        }
    })
}

static QUANTITY_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Quantity");

/// Each counts billionths. The library's own time types would bring a time zone database into every program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Measure {
    Duration(i128),
    Timestamp(i128),
    Quantity(i128),
}

impl Measure {
    pub fn timestamp(text: &str) -> Option<Self> {
        Some(Self::Timestamp(text.parse::<jiff::Timestamp>().ok()?.as_nanosecond()))
    }

    fn with<T>(self, other: &dyn Val, combine: impl Fn(Self, Self) -> Option<T>) -> Result<T, ExecutionError> {
        let result = other.downcast_ref::<Self>().and_then(|other| combine(self, *other));
        result.ok_or_else(|| ExecutionError::no_such_overload(self.get_type().name(), Vec::new()))
    }
}

impl Val for Measure {
    fn get_type(&self) -> &Type {
        match self {
            Self::Duration(_) => &DURATION_TYPE,
            Self::Timestamp(_) => &TIMESTAMP_TYPE,
            Self::Quantity(_) => &QUANTITY_TYPE,
        }
    }

    fn cel_type() -> &'static Type {
        &QUANTITY_TYPE
    }

    fn as_adder<'b, 'v>(&'b self) -> Option<&'b (dyn Adder + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_subtractor<'b, 'v>(&'b self) -> Option<&'b (dyn Subtractor + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_comparer(&self) -> Option<&dyn Comparer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>() == Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Measure {}

impl Comparer for Measure {
    fn compare(&self, other: &dyn Val) -> Result<Ordering, ExecutionError> {
        self.with(other, |a, b| match (a, b) {
            (Self::Duration(a), Self::Duration(b))
            | (Self::Timestamp(a), Self::Timestamp(b))
            | (Self::Quantity(a), Self::Quantity(b)) => Some(a.cmp(&b)),
            _ => None,
        })
    }
}

impl Adder for Measure {
    fn add<'b, 'v>(&'b self, other: &(dyn Val + 'v)) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let sum = self.with(other, |a, b| match (a, b) {
            (Self::Duration(a), Self::Duration(b)) => a.checked_add(b).map(Self::Duration),
            (Self::Timestamp(a), Self::Duration(b)) | (Self::Duration(a), Self::Timestamp(b)) => {
                a.checked_add(b).map(Self::Timestamp)
            }
            (Self::Quantity(a), Self::Quantity(b)) => a.checked_add(b).map(Self::Quantity),
            _ => None,
        });
        sum.map(CowVal::owned)
    }
}

impl Subtractor for Measure {
    fn sub<'b, 'v>(&'b self, other: &(dyn Val + 'v)) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let difference = self.with(other, |a, b| match (a, b) {
            (Self::Duration(a), Self::Duration(b)) | (Self::Timestamp(a), Self::Timestamp(b)) => {
                a.checked_sub(b).map(Self::Duration)
            }
            (Self::Timestamp(a), Self::Duration(b)) => a.checked_sub(b).map(Self::Timestamp),
            (Self::Quantity(a), Self::Quantity(b)) => a.checked_sub(b).map(Self::Quantity),
            _ => None,
        });
        difference.map(CowVal::owned)
    }
}
