//! Object names as OLM v1 makes them.

use ferry_oci::is_host;
use num_bigint::BigUint;
use serde_json::Value;

use crate::json::{list, text};

const MAX_LABEL: usize = 63;

/// `base-suffix`, with the base cut to fit. OLM forgets to count the dash, so one length comes out at 64.
pub(super) fn join(base: &str, suffix: &str) -> String {
    let room = if base.len() + suffix.len() > MAX_LABEL { MAX_LABEL - 1 - suffix.len() } else { base.len() };
    format!("{}-{suffix}", &base[..base.floor_char_boundary(room)])
}

/// Unlike a role's, a Service's name cannot have 64 characters.
pub(super) fn service(deployment: &str) -> String {
    const SUFFIX: &str = "service";
    let base = deployment.replace('.', "-");
    join(&base[..base.floor_char_boundary(MAX_LABEL - 1 - SUFFIX.len())], SUFFIX)
}

/// SHA-224, in base 36, of a permission entry as Go's JSON encoder writes it.
pub(super) fn permission_hash(account: &Value, rules: &Value) -> String {
    let rule = |rule: &Value| {
        let optional = ["apiGroups", "resources", "resourceNames", "nonResourceURLs"].into_iter();
        let present = optional.filter(|key| !list(&rule[key]).is_empty());
        format!(
            "{{\"verbs\":{}{}}}",
            rule["verbs"],
            present.map(|key| format!(",\"{key}\":{}", rule[key])).collect::<String>()
        )
    };
    let rules = rules
        .as_array()
        .map_or("null".into(), |all| format!("[{}]", all.iter().map(rule).collect::<Vec<_>>().join(",")));
    let mut json = format!("{{\"serviceAccountName\":{},\"rules\":{rules}}}\n", Value::from(text(account)));
    for escaped in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(escaped, &format!("\\u{:04x}", u32::from(escaped)));
    }
    BigUint::from_bytes_be(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA224, json.as_bytes()).as_ref())
        .to_str_radix(36)
}

/// A name for an Extension or a namespace, with room for a suffix. It is empty if `text` has no letter or digit.
pub fn label_from(text: &str) -> String {
    let plain = text.chars().map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' });
    String::from_iter(plain.take(54)).trim_matches('-').to_owned()
}

/// An RFC 1123 subdomain.
pub(crate) fn is_subdomain(name: &str) -> bool {
    is_host(name) && !name.contains(|c: char| c.is_ascii_uppercase() || c == ':')
}

/// An RFC 1123 label.
pub(crate) fn is_label(name: &str) -> bool {
    name.len() <= MAX_LABEL && !name.contains('.') && is_subdomain(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_role_is_named_as_olm_names_it() {
        let hash =
            permission_hash(&json!("demo"), &json!([{"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]}]));
        assert_eq!(
            join("demo-operator.v1.2.3-demo", &hash),
            "demo-operator.v1.2-24omoou4pke5euykrcldtznxd0c5kwcwi5p9omfnhfme"
        );
    }

    #[test]
    fn a_service_name_is_a_label_at_every_length() {
        assert!((1..80).all(|length| is_label(&service(&"a".repeat(length)))));
        assert_eq!(service("a.b"), "a-b-service");
    }
}
