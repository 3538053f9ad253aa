//! One rule, parsed and metered. The interpreter cannot be stopped, so a rule is rewritten to pay for each value it uses.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};
use cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE, INT_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Context, Env, ExecutionError};

use super::budget::{left, pay};
use super::{Typed, library, values};

const MAX_LENGTH: usize = 16 << 10;
const MAX_OPERATORS: usize = 1024;
const MAX_DEPTH: u16 = 100;
const CALL_COST: usize = 10;
/// Their work, or their result, is the product of their arguments' sizes.
const QUADRATIC: [&str; 6] = ["replace", "join", "distinct", "contains", "intersects", "equivalent"];
/// A field with one of these names is written as `__NAME__`.
const RESERVED: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

static ENV: LazyLock<Option<Arc<Env>>> = LazyLock::new(|| {
    let mut env = library::environment().ok()?;
    env.add_overload("@pay", "@pay", vec![DYN_TYPE, INT_TYPE], pay_for).ok()?;
    Some(Arc::new(env))
});

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Holds,
    Broken,
    Unknown,
}

pub(super) struct Program {
    expression: IdedExpr,
    uses_old_self: bool,
}

impl Program {
    pub fn compile(source: &str) -> Option<Self> {
        if source.len() > MAX_LENGTH || source.matches(|c| "+-*/%.[(?<>=!&|".contains(c)).count() > MAX_OPERATORS {
            return None;
        }
        let mut expression = ENV.as_ref()?.parser().max_recursion_depth(MAX_DEPTH).parse(source).ok()?;
        let uses_old_self = expression.references().has_variable("oldSelf");
        rewrite(&mut expression, 0)?;
        Some(Self { expression, uses_old_self })
    }

    /// As for an update that changes nothing: `oldSelf` is `self`.
    pub fn run(&self, on: Typed, is_old_self_optional: bool) -> Outcome {
        let Some(env) = ENV.as_ref().filter(|_| left() > 0) else { return Outcome::Unknown };
        let Some(value) = values::of(on).filter(|it| pay(weight(it.as_ref())).is_ok()) else { return Outcome::Unknown };
        let mut context = Context::with_env(env.clone());
        if self.uses_old_self {
            let old = value.clone_as_boxed();
            context.add_variable_as_val(
                "oldSelf",
                if is_old_self_optional { Box::new(CelOptional::of(old)) } else { old },
            );
        }
        context.add_variable_as_val("self", value);
        match context.resolve(&self.expression) {
            _ if left() == 0 => Outcome::Unknown,
            Ok(cel::Value::Bool(true)) => Outcome::Holds,
            // The API server meets these errors too, and refuses the resource.
            Ok(cel::Value::Bool(false))
            | Err(
                ExecutionError::NoSuchKey(_)
                | ExecutionError::IndexOutOfBounds(_)
                | ExecutionError::DivisionByZero(_)
                | ExecutionError::RemainderByZero(_)
                | ExecutionError::Overflow(..)
                | ExecutionError::FunctionError { .. },
            ) => Outcome::Broken,
            _ => Outcome::Unknown,
        }
    }
}

/// Unescapes field names, and meters each variable that is read, each result of a function and each turn of a loop.
fn rewrite(expression: &mut IdedExpr, depth: u16) -> Option<()> {
    let is_free = match &expression.expr {
        // The library knows a loop's kind by the shape of its step, in which the result so far must stay bare.
        Expr::Ident(name) => name.starts_with('@'),
        Expr::Select(select) => select.test,
        Expr::Call(call) => !call.func_name.starts_with(char::is_alphabetic) && call.func_name != operators::INDEX,
        _ => false,
    };
    let is_list = matches!(expression.expr, Expr::List(_));
    rewrite_parts(expression, depth)?;
    if !is_free && !is_list {
        meter(expression, 1);
    }
    Some(())
}

fn rewrite_parts(expression: &mut IdedExpr, depth: u16) -> Option<()> {
    let depth = (depth < MAX_DEPTH).then_some(depth + 1)?;
    match &mut expression.expr {
        Expr::Ident(_) | Expr::Literal(_) => {}
        Expr::Select(select) => {
            select.field = unescape(&select.field);
            rewrite_parts(&mut select.operand, depth)?;
        }
        Expr::Call(call) => rewrite_call(call, depth)?,
        Expr::List(list) => list.elements.iter_mut().try_for_each(|it| rewrite_metered(it, depth))?,
        Expr::Map(map) => {
            for entry in &mut map.entries {
                let EntryExpr::MapEntry(entry) = &mut entry.expr else { return None };
                [&mut entry.key, &mut entry.value].into_iter().try_for_each(|it| rewrite_metered(it, depth))?;
            }
        }
        Expr::Comprehension(each) => {
            rewrite_metered(&mut each.iter_range, depth)?;
            [&mut each.accu_init, &mut each.loop_step].into_iter().try_for_each(|it| rewrite(it, depth))?;
            if !matches!(each.result.expr, Expr::Ident(_)) {
                rewrite(&mut each.result, depth)?;
            }
        }
        Expr::Struct(_) | Expr::Unspecified => return None,
    }
    Some(())
}

fn rewrite_metered(expression: &mut IdedExpr, depth: u16) -> Option<()> {
    rewrite_parts(expression, depth)?;
    meter(expression, 1);
    Some(())
}

fn rewrite_call(call: &mut CallExpr, depth: u16) -> Option<()> {
    let name = call.func_name.as_str();
    if name == operators::OPT_SELECT
        && let Some(Expr::Literal(LiteralValue::String(field))) = call.args.get_mut(1).map(|it| &mut it.expr)
    {
        *field = unescape(field.inner()).into();
    }
    let is_namespace = |target: &IdedExpr| matches!(&target.expr, Expr::Ident(it) if ["sets", "optional", "strings", "lists"].contains(&&it[..]));
    let is_qualified = call.target.as_deref().is_some_and(is_namespace);
    let is_quadratic = QUADRATIC.contains(&name) && (name != "contains" || is_qualified);
    // These do not read the whole of their first argument.
    let only_peeks = ["size", operators::INDEX].contains(&name);
    for (at, part) in call.target.as_deref_mut().filter(|_| !is_qualified).into_iter().chain(&mut call.args).enumerate()
    {
        if at == 0 && only_peeks {
            rewrite_parts(part, depth)?
        } else {
            rewrite(part, depth)?
        }
        if is_quadratic {
            meter(part, 2);
        }
    }
    if name == "matches" {
        call.args.splice(..0, call.target.take().map(|it| *it));
        call.func_name = library::MATCHES.to_owned();
    }
    Some(())
}

fn unescape(field: &str) -> String {
    let word = field.strip_prefix("__").and_then(|it| it.strip_suffix("__"));
    if let Some(word) = word.filter(|word| RESERVED.contains(word)) {
        return word.to_owned();
    }
    let (mut name, mut rest) = (String::new(), field);
    while let Some((before, after)) = rest.split_once("__") {
        let signs = [("dot__", "."), ("dash__", "-"), ("slash__", "/"), ("underscores__", "__")];
        let found = signs.iter().find_map(|(word, sign)| Some((*sign, after.strip_prefix(word)?)));
        let (sign, after) = found.unwrap_or(("__", after));
        name.extend([before, sign]);
        rest = after;
    }
    name + rest
}

fn meter(expression: &mut IdedExpr, power: i64) {
    let power = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Int(power.into())) };
    let args = vec![std::mem::take(expression), power];
    expression.expr = Expr::Call(CallExpr { func_name: "@pay".to_owned(), target: None, args });
}

fn pay_for<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    pay(CALL_COST)?;
    let is_squared = args.pop().is_some_and(|power| power.downcast_ref::<CelInt>().is_some_and(|it| *it.inner() == 2));
    let value = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let weight = weight(value.as_ref());
    pay(if is_squared { weight.saturating_pow(2).saturating_mul(16) } else { weight })?;
    Ok(value)
}

fn weight(value: &dyn Val) -> usize {
    let inner = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() / 16
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len() / 16
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| weight(key.inner()) + weight(value.as_ref())).sum()
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(0, weight)
    };
    1 + inner
}
