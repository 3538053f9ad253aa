//! Reading a policy's text strictly, whether it is JSON or YAML.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use ferry_report::nearest;
use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The error names the line, and the nearest valid name for a misspelt one.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let parsed = match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => serde_json::from_str(text).map_err(|error| error.to_string()),
        // YAML also reads JSON with comments or trailing commas; where it cannot, JSON's complaint is the useful one.
        Err(not_json) if text.trim_start().starts_with('{') && yaml::<IgnoredAny>(text).is_err() => {
            Err(not_json.to_string())
        }
        Err(_) => yaml(text),
    };
    parsed.map_err(|message| match stray_text(text) {
        Some(cause) => format!("{message}; {cause}"),
        None => with_suggestion(message),
    })
}

/// What copying from a manual leaves behind, and parsers complain of only in riddles.
fn stray_text(text: &str) -> Option<String> {
    text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('#')).find_map(|(line, number)| {
        if line.split_whitespace().any(|word| word.starts_with("//") || word.starts_with("/*")) {
            Some(format!("line {number} has a comment, which JSON does not allow and YAML starts with `#`"))
        } else {
            line.contains('\u{a0}').then(|| format!("line {number} has a no-break space; type a plain one"))
        }
    })
}

fn yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    // A quoted snippet could show a secret, when the file given as a policy is something else.
    serde_saphyr::from_str(text).map_err(|error| error.without_snippet().to_string())
}

/// serde says "unknown field `x`, expected one of `a`, `b`".
fn with_suggestion(message: String) -> String {
    let suggestion = message.split_once("unknown ").and_then(|(_, rest)| {
        let (word, expected) = rest.split_once('`')?.1.split_once('`')?;
        let names = expected.split(" at line").next()?.split(|c: char| !c.is_ascii_alphanumeric());
        nearest(word, names.filter(|name| !["", "expected", "one", "of", "or"].contains(name))).map(str::to_owned)
    });
    match suggestion {
        Some(name) => format!("{message}; did you mean `{name}`?"),
        None => message,
    }
}

/// A map that refuses a repeated key, where serde would let the last one win.
pub(super) struct UniqueMap<T>(pub BTreeMap<String, T>);

impl<T> Default for UniqueMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for UniqueMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
            type Value = UniqueMap<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
                let mut map = BTreeMap::new();
                while let Some(key) = entries.next_key::<String>()? {
                    if map.contains_key(&key) {
                        return Err(de::Error::custom(format!("`{key}` is given twice")));
                    }
                    map.insert(key, entries.next_value()?);
                }
                Ok(UniqueMap(map))
            }
        }
        deserializer.deserialize_map(Entries(PhantomData))
    }
}
