//! `targetCatalogSourceTemplate`: a CatalogSource that the generated one starts from.

use std::path::Path;

use ferry_report::{Code, Finding};
use serde_json::{Map, Value};

use super::fields::{Fields, Reader};
use super::locate;

const KEY: &str = "targetCatalogSourceTemplate";
const API_VERSION: &str = "operators.coreos.com/v1alpha1";

/// The key has a file's path or the object itself, which is how a lock carries it across.
pub(super) fn read(reader: &Reader, fields: &Fields) -> Option<Map<String, Value>> {
    let entry = fields.entry(KEY).filter(|entry| !entry.value.is_blank())?;
    let template = match entry.value.text() {
        Some(path) => {
            let path = locate(reader.file(), Path::new(path.trim()));
            if !path.exists() {
                // oc-mirror opens it only when it writes to a registry, so it may exist only on the inside.
                let warning = Finding::warning(Code::Config, format!("the template {} does not exist", path.display()));
                let cause =
                    "it is used only if the file is there when the archive is made, or for `ferry -c CONFIG --from`";
                reader.report(entry.line, warning.cause(cause));
                return None;
            }
            from_file(&path)
        }
        None => Ok(fields.object(KEY)),
    };
    let refuse = |cause| {
        let finding = Finding::error(Code::Config, format!("`{KEY}` cannot be used")).cause(cause);
        reader.report(entry.line, finding.hint("give one CatalogSource with `sourceType: grpc`"));
    };
    template.and_then(checked).map_err(refuse).ok()
}

fn from_file(path: &Path) -> Result<Map<String, Value>, String> {
    let unreadable = |error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
    let text = ferry_report::read_text(path).map_err(|error| unreadable(&error))?;
    let mut documents = ferry_olm::yaml::parse_all(text.as_bytes()).map_err(|error| unreadable(&error))?;
    documents.retain(|document| !document.is_null());
    match <[Value; 1]>::try_from(documents) {
        Ok([Value::Object(template)]) => Ok(template),
        _ => Err(format!("{} does not hold exactly one object", path.display())),
    }
}

fn checked(template: Map<String, Value>) -> Result<Map<String, Value>, String> {
    let field = |key: &str| template.get(key).unwrap_or(&Value::Null);
    let spec = field("spec");
    let is_set = |value: &Value| !value.is_null() && value != "";
    let is_map = |value: &Value| value.is_object() || value.is_null();
    Err(match () {
        () if field("kind") != "CatalogSource" => "its `kind` is not `CatalogSource`".to_owned(),
        () if field("apiVersion") != API_VERSION => format!("its `apiVersion` is not `{API_VERSION}`"),
        () if !is_map(spec) || !is_map(field("metadata")) => "`metadata` and `spec` must have keys".to_owned(),
        () if is_set(&spec["sourceType"]) && spec["sourceType"] != "grpc" => "it has another `sourceType`".to_owned(),
        () if is_set(&spec["configMap"]) => "it has a `configMap`".to_owned(),
        () => return Ok(template),
    })
}
