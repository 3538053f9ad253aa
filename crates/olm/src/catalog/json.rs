//! JSON objects read as Go reads them into structs, with their values left unparsed until they are asked for.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_FIELDS: usize = 10_000;

/// The fields of an object. Keys match in any case, the last of two wins, and `null` counts as absent.
/// Errors are sentences for the catalog's author.
#[derive(Debug, Default)]
pub(super) struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|_| format!("expected an object, found {}", excerpt(text)))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        self.0.iter().map(|(key, value)| (key.as_ref(), *value))
    }

    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        let (_, value) = self.0.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key))?;
        (value.get() != "null").then_some(*value)
    }

    /// A string, which is empty if the field is absent.
    pub fn text(&self, key: &str) -> Result<String, String> {
        self.get(key).map_or(Ok(String::new()), |value| text(key, value))
    }

    pub fn texts(&self, key: &str) -> Result<Vec<String>, String> {
        self.typed::<Vec<&RawValue>>(key, "a list")?.into_iter().map(|value| text(key, value)).collect()
    }

    pub fn object(&self, key: &str) -> Result<Object<'a>, String> {
        self.typed(key, "an object")
    }

    pub fn objects(&self, key: &str) -> Result<Vec<Object<'a>>, String> {
        self.typed(key, "a list of objects")
    }

    pub fn typed<T: Deserialize<'a> + Default>(&self, key: &str, kind: &str) -> Result<T, String> {
        let Some(value) = self.get(key) else { return Ok(T::default()) };
        serde_json::from_str(value.get()).map_err(|_| format!("`{key}` must be {kind}, not {}", excerpt(value.get())))
    }
}

fn text(key: &str, value: &RawValue) -> Result<String, String> {
    serde_json::from_str(value.get()).map_err(|_| match value.get().as_bytes() {
        [b'{' | b'[' | b'"', ..] => format!("`{key}` must be text, not {}", excerpt(value.get())),
        _ => format!("`{key}` must be text, but reads as {}; put it in quotes", excerpt(value.get())),
    })
}

fn excerpt(text: &str) -> String {
    let start = text[..text.floor_char_boundary(60)].split_whitespace().collect::<Vec<_>>().join(" ");
    format!("`{start}{}`", if text.len() > 60 { "…" } else { "" })
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Fields;

        impl<'de> Visitor<'de> for Fields {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::new();
                while let Some((Key(key), value)) = map.next_entry()? {
                    if fields.len() == MAX_FIELDS {
                        return Err(A::Error::custom(format!("an object has more than {MAX_FIELDS} keys")));
                    }
                    fields.push((key, value));
                }
                Ok(Object(fields))
            }
        }

        deserializer.deserialize_map(Fields)
    }
}

/// Takes the white space out of valid JSON and changes nothing else, so that the number `4.10` keeps its zero.
pub(super) fn compact(json: &str) -> String {
    let mut compact = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(open) = memchr::memchr(b'"', rest.as_bytes()) {
        let mut end = open + 1;
        while let Some(at) = rest.as_bytes().get(end..).and_then(|tail| memchr::memchr2(b'"', b'\\', tail)) {
            end += at + 1;
            if rest.as_bytes()[end - 1] == b'"' {
                break;
            }
            end += 1;
        }
        let Some((head, tail)) = rest.split_at_checked(end) else { break };
        compact.extend(head[..open].split_ascii_whitespace());
        compact.push_str(&head[open..]);
        rest = tail;
    }
    compact.extend(rest.split_ascii_whitespace());
    compact
}
