//! The sections `files` and `manifests`.

use std::path::{Path, PathBuf};

use ferry_archive::lock::FILES_HOST;
use ferry_http::{Url, web};
use ferry_oci::{Digest, Reference, files};
use serde::{Serialize, Serializer};

use super::At;
use super::fields::{Fields, Reader};
use super::tree::Node;

/// A file or a folder to carry.
#[derive(Clone, Debug, Serialize)]
pub struct FileEntry {
    /// Unless it is given, the last part of the path or the URL.
    pub name: At<String>,
    #[serde(flatten)]
    pub location: Location,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    /// As written; [`super::Config::locate`] finds it.
    Path(PathBuf),
    #[serde(serialize_with = "without_secrets")]
    Url(Url),
}

fn without_secrets<S: Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&web::shown(url))
}

impl FileEntry {
    /// `files.invalid/SECTION/NAME:latest`.
    pub fn reference(&self, section: &str) -> Result<Reference, ferry_oci::ReferenceError> {
        Reference::new(FILES_HOST, &format!("{section}/{}", self.repository())).map(Reference::or_latest)
    }

    /// Its name as a registry takes it.
    pub(super) fn repository(&self) -> String {
        let name = Some(ferry_oci::repository_part(&self.name.value)).filter(|name| (1..=128).contains(&name.len()));
        name.unwrap_or_else(|| Digest::of(self.name.value.as_bytes()).hex()[..12].to_owned())
    }
}

pub(super) fn file(reader: &Reader, node: &Node) -> Option<FileEntry> {
    let fields = reader.fields(node, "an entry of `files`", &["path", "url", "sha256", "name"])?;
    let sha256 = fields.parsed("sha256", |text| {
        let hex = text.trim_start_matches("sha256:").to_ascii_lowercase();
        format!("sha256:{hex}").parse().map_err(|_| "write the 64 digits that `sha256sum` prints".to_owned())
    });
    if let Some(line) = fields.line_if_blank("sha256") {
        return fault(reader, line, "`sha256` is empty", "write the checksum, or remove the key");
    }
    let location = match (fields.text("path"), fields.text("url")) {
        (Some(At { value, line }), None) => At { value: Location::Path(value.into()), line },
        (None, Some(At { value, line })) => match value.parse::<Url>() {
            Ok(url) if matches!(url.scheme(), "http" | "https") => At { value: Location::Url(url), line },
            // The URL is not repeated, as it may hold a password.
            _ => return fault(reader, line, "`url` is not a web address", "start it with `https://`, or use `path`"),
        },
        (Some(_), Some(url)) => {
            return fault(reader, url.line, "`url` cannot stand beside `path`", "start a new item with `-`");
        }
        (None, None) => {
            return fault(reader, node.line, "an entry of `files` has no `path` or `url`", "add one of them");
        }
    };
    entry(reader, &fields, location, sha256.map(|it| it.value))
}

pub(super) fn manifests(reader: &Reader, node: &Node) -> Option<FileEntry> {
    let fields = reader.fields(node, "an entry of `manifests`", &["path", "name"])?;
    fields.require("path");
    let At { value, line } = fields.text("path")?;
    entry(reader, &fields, At { value: Location::Path(value.into()), line }, None)
}

fn entry(reader: &Reader, fields: &Fields, location: At<Location>, sha256: Option<Digest>) -> Option<FileEntry> {
    if let Location::Path(path) = &location.value {
        if path.to_string_lossy().contains("://") {
            return fault(reader, location.line, "`path` is a web address", "only `files` can have one, as `url`");
        }
        let beside = Path::new(&reader.file).with_file_name(path);
        if path.canonicalize().is_ok_and(|here| beside.canonicalize().is_ok_and(|there| here != there)) {
            let message = format!("there are both `{}` and `{}`", path.display(), beside.display());
            return fault(reader, location.line, &message, "write the whole path, or run ferry in the config's folder");
        }
    }
    let name = match (fields.text("name"), &location.value) {
        (Some(name), _) => name.value,
        (None, Location::Path(path)) => Path::file_name(path).unwrap_or_default().to_string_lossy().into_owned(),
        (None, Location::Url(url)) => web::file_name(url),
    };
    if !files::is_name(&name) || name.contains(char::is_control) {
        return fault(
            reader,
            location.line,
            "this entry has no usable file name",
            "give it a `name`, with no `/` in it",
        );
    }
    Some(FileEntry { name: At { value: name, line: location.line }, location: location.value, sha256 })
}

fn fault<T>(reader: &Reader, line: usize, message: &str, hint: &str) -> Option<T> {
    reader.fault(line, message, hint);
    None
}
