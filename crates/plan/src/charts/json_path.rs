//! `imagePaths`: the part of kubectl's JSONPath that picks values. Its escapes and names are not RFC 9535's.

use std::str::FromStr;

use serde_json::Value;

/// One or more expressions, such as `{.spec.sidecars[*].image}`.
#[derive(Clone, Debug)]
pub struct JsonPath(Vec<Vec<Step>>);

#[derive(Clone, Debug)]
enum Step {
    Key(String),
    Every,
    /// A value and all below it.
    Descend,
    /// From the end, if negative.
    Index(isize),
    /// The items in which a path leads to a value, which may have to equal a text or differ from it.
    Filter(Vec<Step>, Option<(bool, String)>),
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let Some(inner) = text.strip_prefix('{') else { return Ok(Self(vec![steps(text)?])) };
        let inner = inner.strip_suffix('}').ok_or("it has no closing `}`")?;
        let expressions = inner.split('}').map(|part| steps(part.trim().trim_start_matches('{')));
        expressions.collect::<Result<_, _>>().map(Self)
    }
}

fn steps(text: &str) -> Result<Vec<Step>, String> {
    let (mut rest, mut steps) = (text.trim().trim_start_matches(['$', '@']), Vec::new());
    while !rest.is_empty() {
        if rest.starts_with("..") {
            steps.push(Step::Descend);
            rest = &rest[1..];
        }
        if let Some(inside) = rest.strip_prefix('[').or(rest.strip_prefix(".[")) {
            let end = if inside.starts_with("?(") { inside.find(")]").map(|at| at + 1) } else { inside.find(']') };
            let end = end.ok_or("a `[` is not closed")?;
            steps.push(bracket(inside[..end].trim())?);
            rest = &inside[end + 1..];
        } else {
            let name = rest.strip_prefix('.').ok_or_else(|| format!("expected `.` or `[` before `{rest}`"))?;
            let ends = name.match_indices(['.', '[']).map(|(at, _)| at).find(|at| !name[..*at].ends_with('\\'));
            let (name, after) = name.split_at(ends.unwrap_or(name.len()));
            steps.push(match name {
                "*" => Step::Every,
                _ if name.is_empty() || name.contains([' ', ']', '<', '>', '=', '&', '|']) => {
                    return Err(format!("`{name}` is not the name of a field"));
                }
                _ => Step::Key(name.replace('\\', "")),
            });
            rest = after;
        }
    }
    Ok(steps)
}

fn bracket(inside: &str) -> Result<Step, String> {
    let unquoted = |text: &str| text.trim().trim_matches(['\'', '"']).replace('\\', "");
    if let Some(test) = inside.strip_prefix("?(").and_then(|test| test.strip_suffix(')')) {
        if ["&&", "||", "?("].iter().any(|part| test.contains(part)) {
            return Err("a filter takes one comparison".to_owned());
        }
        let comparison = [("==", true), ("!=", false)]
            .into_iter()
            .find_map(|(sign, equal)| test.split_once(sign).map(|(path, text)| (path, Some((equal, unquoted(text))))));
        let (path, wanted) = comparison.unwrap_or((test, None));
        return Ok(Step::Filter(steps(path)?, wanted));
    }
    match inside {
        "*" | ":" | "0:" => Ok(Step::Every),
        _ if inside.starts_with(['\'', '"']) && !inside.contains(',') => Ok(Step::Key(unquoted(inside))),
        _ => {
            inside.parse().map(Step::Index).map_err(|_| format!("`[{inside}]` is not supported; write `[*]` or `[0]`"))
        }
    }
}

impl JsonPath {
    /// The texts that it leads to. A list of texts counts as those texts.
    pub fn texts<'a>(&self, object: &'a Value) -> Vec<&'a str> {
        let found = self.0.iter().flat_map(|steps| follow(steps, object));
        let found = found.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        found.filter_map(Value::as_str).collect()
    }
}

fn follow<'a>(steps: &[Step], start: &'a Value) -> Vec<&'a Value> {
    steps.iter().fold(vec![start], |values, step| {
        let mut next: Vec<_> = values.into_iter().flat_map(|value| step.take(value)).collect();
        // Each `..` would otherwise multiply the repeats of the one before.
        next.sort_by_key(|value| std::ptr::from_ref(*value));
        next.dedup_by_key(|value| std::ptr::from_ref(*value));
        next
    })
}

impl Step {
    fn take<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        let children = || items.iter().chain(value.as_object().into_iter().flat_map(|map| map.values()));
        match self {
            Self::Key(key) => Vec::from_iter(value.get(key)),
            Self::Every => children().collect(),
            Self::Descend => [value].into_iter().chain(children().flat_map(|child| self.take(child))).collect(),
            Self::Index(index) => {
                let at = usize::try_from(*index).ok().or(items.len().checked_add_signed(*index));
                Vec::from_iter(at.and_then(|at| items.get(at)))
            }
            Self::Filter(path, wanted) => {
                let holds = |found: &Value| {
                    let text = found.as_str().map_or_else(|| found.to_string(), str::to_owned);
                    wanted.as_ref().is_none_or(|(equal, wanted)| (text == *wanted) == *equal)
                };
                items.iter().filter(|item| follow(path, item).into_iter().any(holds)).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn picks_what_kubectl_picks() {
        let object = json!({
            "metadata": {"annotations": {"acme.io/side-car": "a"}},
            "spec": {"image": "b", "more": ["e"], "env": [{"name": "X", "value": "c"}, {"name": "Y", "value": "d"}]},
        });
        for (path, expected) in [
            (r"{.metadata.annotations.acme\.io/side-car}", "a"),
            ("{.metadata.annotations['acme.io/side-car']}", "a"),
            ("{..image}", "b"),
            ("$.spec.env[*].value", "cd"),
            ("{.spec.env[-1].value}{.spec.image}", "bd"),
            (r#"{.spec.env[?(@.name=="X")].value}"#, "c"),
            ("{.spec.env[?(@.name != 'X')].value}", "d"),
            ("{.spec.more}", "e"),
            ("{.spec.env[7].value}", ""),
        ] {
            let mut texts = path.parse::<JsonPath>().unwrap().texts(&object);
            texts.sort_unstable();
            assert_eq!(texts.concat(), expected, "{path}");
        }
        for path in ["{.spec", "{.a[1:2]}", "{.a[}", "{range .items[*]}", "spec.image", "{.a[?(@.b>1)]}", "{..}"] {
            assert!(path.parse::<JsonPath>().is_err(), "{path}");
        }
    }
}
