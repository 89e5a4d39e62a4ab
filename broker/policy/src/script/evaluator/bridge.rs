//! Has the interpreter make one call that the evaluator has no operation for.

use std::collections::HashMap;

use cel::common::ast::{CallExpr, Expr};
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelDuration, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional, CelString,
    CelTimestamp,
};
use cel::common::value::Val;
use cel::{Context, IdedExpr};

use super::fields::JsonReader;
use super::value::{Outcome, Stop, Value};

/// With a method's target.
pub const MAX_ARGUMENTS: usize = 4;
const NAMES: [&str; MAX_ARGUMENTS] = ["@0", "@1", "@2", "@3"];

/// `call` with a variable in the place of its target and of each argument.
pub fn template_of(call: &CallExpr) -> IdedExpr {
    let mut variables = NAMES.into_iter().map(|name| IdedExpr { id: 0, expr: Expr::Ident(name.into()) });
    let target = call.target.as_ref().and_then(|_| variables.next()).map(Box::new);
    let args = variables.take(call.args.len()).collect();
    IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: call.func_name.clone(), target, args }) }
}

#[inline(never)]
pub fn call<'a>(
    template: &IdedExpr,
    arguments: &[&'a Value<'a>],
    root: &Context<'static, 'static>,
    json: JsonReader<'a>,
) -> Outcome<'a> {
    let mut context = root.new_inner_scope();
    for (name, &argument) in NAMES.into_iter().zip(arguments) {
        context.add_variable_as_val(name, export(argument, json)?);
    }
    let result = cel::Value::resolve_val(template, &context).map_err(|_| Stop::Fails)?;
    Ok(json.arena.alloc(import(result.as_ref(), json)?))
}

fn export<'a>(value: &'a Value<'a>, json: JsonReader<'a>) -> Result<Box<dyn Val>, Stop> {
    Ok(match *value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(flag)),
        Value::Int(number) => Box::new(CelInt::from(number)),
        Value::Double(number) => Box::new(CelDouble::from(number)),
        Value::Text(text) => Box::new(CelString::from(text.to_owned())),
        Value::Bytes(bytes) => Box::new(CelBytes::from(bytes.to_vec())),
        Value::Time(time) => Box::new(CelTimestamp::from(time.fixed_offset())),
        Value::Span(span) => Box::new(CelDuration::from(span)),
        Value::Json(..) => export(json.open(value)?, json)?,
        Value::Optional(inner) => Box::new(CelOptional::from(inner.map(|inner| export(inner, json)).transpose()?)),
        Value::List(items) => {
            let items: Result<Vec<_>, Stop> = items.iter().map(|item| export(item, json)).collect();
            Box::new(CelList::from(items?))
        }
        Value::Map(entries) => {
            let mut map = HashMap::new();
            for (name, item) in entries {
                map.insert(CelMapKey::from(name.to_string()), export(item, json)?);
            }
            Box::new(CelMap::from(map))
        }
    })
}

fn import<'a>(value: &dyn Val, json: JsonReader<'a>) -> Result<Value<'a>, Stop> {
    let arena = json.arena;
    if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        let items = list.inner().iter().map(|item| import(&**item, json));
        return Ok(Value::List(arena.alloc_slice_try_fill_iter(items)?));
    }
    if let Some(optional) = value.downcast_ref::<CelOptional<'_>>() {
        let inner = optional.inner().map(|inner| import(inner, json)).transpose()?;
        return Ok(Value::Optional(inner.map(|inner| &*arena.alloc(inner))));
    }
    let text = value.downcast_ref::<CelString<'_>>().map(|text| Value::Text(arena.alloc_str(text.inner())));
    text.or_else(|| value.downcast_ref::<CelInt>().map(|number| Value::Int(*number.inner())))
        .or_else(|| value.downcast_ref::<CelBool>().map(|flag| Value::Bool(*flag.inner())))
        .or_else(|| value.downcast_ref::<CelDouble>().map(|number| Value::Double(*number.inner())))
        .or_else(|| value.downcast_ref::<CelBytes<'_>>().map(|it| Value::Bytes(arena.alloc_slice_copy(it.inner()))))
        .or_else(|| value.downcast_ref::<CelTimestamp>().map(|time| Value::Time(time.inner().to_utc())))
        .or_else(|| value.downcast_ref::<CelDuration>().map(|span| Value::Span(*span.inner())))
        .or_else(|| value.downcast_ref::<CelNull>().map(|_| Value::Null))
        .ok_or(Stop::Unsure)
}
