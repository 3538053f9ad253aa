//! Reads a server's own words for a refusal.

use serde_json::Value;

pub(crate) struct Reported {
    /// Those of the distribution specification, such as `NAME_UNKNOWN`.
    pub codes: Vec<String>,
    /// Of the first error, cut short. Empty if the body is no JSON or says nothing.
    pub words: String,
}

impl Reported {
    /// Beside the specification's form, Artifactory gives no code, Docker Hub's token service only `details`, and OAuth
    /// `error` with `error_description`. Quay has the reason in `detail.message`.
    pub(crate) fn read(body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let errors = body["errors"].as_array().map(Vec::as_slice).unwrap_or_default();
        let first = errors.first().unwrap_or(&body);
        let text = |within: &Value, keys: &[&str], most| {
            let text = keys.iter().find_map(|key| within[key].as_str().filter(|text| !text.is_empty()))?;
            Some(text.chars().take(most).collect::<String>())
        };
        let parts = [
            text(first, &["code", "error"], 60),
            text(first, &["message", "error_description", "details"], 300),
            text(&first["detail"], &["message"], 300),
        ];
        Self {
            codes: errors.iter().filter_map(|error| error["code"].as_str()).map(str::to_owned).collect(),
            words: Vec::from_iter(parts.into_iter().flatten()).join(": "),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (body, words, codes) in [
            (r#"{"errors": [{"code": "DENIED", "message": "quota"}, {"code": "X"}]}"#, "DENIED: quota", 2),
            (r#"{"errors": [{"status": 403, "message": "blocked by policy"}]}"#, "blocked by policy", 0),
            (r#"{"details": "incorrect username or password"}"#, "incorrect username or password", 0),
            (r#"{"error": "invalid_grant", "error_description": "expired"}"#, "invalid_grant: expired", 0),
            (
                r#"{"errors": [{"code": "X", "message": "invalid", "detail": {"message": "why"}}]}"#,
                "X: invalid: why",
                1,
            ),
            (r#"{"errors": [7]}"#, "", 0),
            ("<html>", "", 0),
        ] {
            let reported = Reported::read(body.as_bytes());
            assert_eq!((reported.words.as_str(), reported.codes.len()), (words, codes), "{body}");
        }
    }
}
