//! The CEL rules of `olm.constraint`.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr, IdedExpr};
use cel::{Context, Env, ExecutionError};

use crate::catalog::Bundle;
use crate::range::parse_lenient_version;

// The interpreter cannot be stopped, so a rule's cost is bounded before it runs.
const MAX_LENGTH: usize = 2048;
const MAX_OPERATORS: usize = 256;
const MAX_DEPTH: u16 = 32;
/// Each loop can double the size of a value.
const MAX_LOOPS: usize = 8;
const MAX_STEPS: usize = 200_000;
/// The length assumed for a list that is not written out in the rule.
const ASSUMED_LENGTH: usize = 50;
/// The parser recurses for each operator of a chain, with frames too large for an ordinary thread.
const PARSER_STACK: usize = 32 << 20;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

pub(crate) struct Rule(IdedExpr);

impl Rule {
    pub fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH || text.matches(|c| "+-*/%.[(?<>=!".contains(c)).count() > MAX_OPERATORS {
            return Err(format!("a CEL rule has more than {MAX_LENGTH} characters or {MAX_OPERATORS} operators"));
        }
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || Self::parse(text));
            let parser = parser.map_err(|error| format!("cannot start the CEL parser: {error}"))?;
            parser.join().unwrap_or_else(|_| Err(format!("the CEL parser fails on the rule `{text}`")))
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let expression = ENV.parser().max_recursion_depth(MAX_DEPTH).parse(text).map_err(|errors| {
            format!("the CEL rule `{text}` is not valid: {}", errors.to_string().lines().next().unwrap_or_default())
        })?;
        let mut cost = Cost { loops: 0, longest_list: ASSUMED_LENGTH };
        match cost.steps(&expression, 0) {
            steps if steps > MAX_STEPS || cost.loops > MAX_LOOPS => {
                Err(format!("the CEL rule `{text}` is too complex"))
            }
            _ => Ok(Self(expression)),
        }
    }

    /// A rule that fails on a bundle, say for a missing key, does not hold for it.
    pub fn holds(&self, bundle: &Bundle) -> bool {
        let mut context = Context::with_env(ENV.clone());
        context.add_function("semver_compare", semver_compare).is_ok()
            && context.add_variable("properties", bundle.all_properties()).is_ok()
            && matches!(context.resolve(&self.0), Ok(cel::Value::Bool(true)))
    }
}

fn semver_compare(a: cel::Value, b: cel::Value) -> Result<i64, ExecutionError> {
    let parse = |value: cel::Value| {
        let text = match value {
            cel::Value::String(text) => text.to_string(),
            cel::Value::Int(number) => number.to_string(),
            cel::Value::UInt(number) => number.to_string(),
            cel::Value::Float(number) => number.to_string(),
            _ => String::new(),
        };
        parse_lenient_version(text.trim()).map_err(|error| ExecutionError::function_error("semver_compare", error))
    };
    Ok(parse(a)?.cmp_precedence(&parse(b)?) as i64)
}

struct Cost {
    loops: usize,
    longest_list: usize,
}

impl Cost {
    /// An estimate of the steps that evaluation takes.
    fn steps(&mut self, expression: &IdedExpr, depth: u16) -> usize {
        if depth > MAX_DEPTH {
            return usize::MAX;
        }
        let parts: Vec<&IdedExpr> = match &expression.expr {
            Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
            Expr::Select(select) => vec![&select.operand],
            Expr::List(list) => {
                self.longest_list = self.longest_list.max(list.elements.len());
                list.elements.iter().collect()
            }
            Expr::Map(map) => map.entries.iter().flat_map(|entry| entry_parts(&entry.expr)).collect(),
            Expr::Struct(fields) => fields.entries.iter().flat_map(|entry| entry_parts(&entry.expr)).collect(),
            Expr::Comprehension(each) => {
                self.loops += 1;
                let range = self.steps(&each.iter_range, depth + 1);
                let body = self.steps(&each.loop_step, depth + 1);
                return body.saturating_mul(self.longest_list.max(range)).saturating_add(range);
            }
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
        };
        parts.into_iter().fold(1, |sum, part| sum.saturating_add(self.steps(part, depth + 1)))
    }
}

fn entry_parts(entry: &EntryExpr) -> Vec<&IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}
