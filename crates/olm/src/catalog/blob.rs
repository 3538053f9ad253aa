//! One blob, read by its schema and checked as far as it can be on its own.

use ferry_oci::Reference;
use ferry_report::nearest;

use super::bundle::Shared;
use super::json::Object;
use super::metadata::decode_base64;
use super::{Bundle, Dependency, Entry, Fault, FaultKind, IMAGES_SCHEMA, Images, Location, Raw};
use crate::render::is_label;

/// What holding a blob or a fault costs beyond its text.
const OVERHEAD: usize = 512;
/// Every fault repeats the names of its blob.
const MAX_NAME: usize = 512;

pub(super) struct Blob {
    pub location: Location,
    /// For an `olm.package`, its own name.
    pub package: String,
    pub name: String,
    pub body: Body,
    pub raw: Raw,
}

pub(super) enum Body {
    Package {
        default_channel: String,
    },
    Channel(Vec<Entry>),
    /// `None` if it cannot be used, which a fault says.
    Bundle(Option<Box<Bundle>>),
    Deprecations(Vec<Deprecation>),
    /// With [`Bundle::has_operands`].
    Images(Images, bool),
    Other {
        schema: String,
    },
}

pub(super) struct Deprecation {
    pub schema: String,
    pub name: String,
    pub message: String,
}

impl Blob {
    /// `None` if the blob cannot be used at all.
    pub fn parse(object: &Object, location: Location, shared: &Shared, faults: &mut Vec<Fault>) -> Option<Self> {
        let schema = object.text("schema").unwrap_or_default();
        let name = object.text("name").unwrap_or_default();
        let package = if schema == "olm.package" { name.clone() } else { object.text("package").unwrap_or_default() };
        if name.len().max(package.len()) > MAX_NAME {
            let message = format!("a blob's `name` or `package` is longer than {MAX_NAME} characters");
            faults.push(Fault::new(FaultKind::Blob, &location, "", message));
            return None;
        }
        let subject = Fault::new(FaultKind::Blob, &location, &package, "");
        let subject = match schema.as_str() {
            "olm.channel" => subject.in_channel(&name),
            "olm.bundle" | IMAGES_SCHEMA => subject.in_bundle(&name),
            _ => subject,
        };
        let mut reader = Reader { object, subject, faults };
        let body = reader.envelope(&schema).and_then(|()| match schema.as_str() {
            "olm.package" => reader.package(&name),
            "olm.channel" => reader.channel(),
            "olm.bundle" => Ok(reader.bundle(shared)),
            "olm.deprecations" => reader.deprecations(),
            IMAGES_SCHEMA => object
                .typed("images", "a map from references to digests")
                .map(|images| Body::Images(images, object.get("hasOperands").is_some_and(|it| it.get() == "true"))),
            _ => Ok(Body::Other { schema }),
        });
        let body = body.map_err(|message| reader.report(message)).ok()?;
        Some(Self { location, package, name, body, raw: Raw::default() })
    }

    /// Roughly the memory that the blob takes, given the length of its text.
    pub fn weight(&self, length: usize) -> usize {
        let body = match &self.body {
            Body::Bundle(Some(bundle)) => bundle.weight(),
            Body::Channel(entries) => length + OVERHEAD / 2 * entries.len(),
            Body::Deprecations(_) | Body::Images(..) => length,
            Body::Package { default_channel: text } | Body::Other { schema: text } => text.len(),
            Body::Bundle(None) => 0,
        };
        OVERHEAD + self.package.len() + self.name.len() + body
    }
}

impl Fault {
    pub(super) fn weight(&self) -> usize {
        let names = [&self.package, &self.channel, &self.bundle].into_iter().flatten();
        OVERHEAD + self.message.len() + names.map(String::len).sum::<usize>()
    }
}

struct Reader<'a> {
    object: &'a Object<'a>,
    /// A fault of this blob, with no message yet.
    subject: Fault,
    faults: &'a mut Vec<Fault>,
}

impl Reader<'_> {
    fn fault(&self, message: impl Into<String>) -> Fault {
        Fault { message: message.into(), ..self.subject.clone() }
    }

    fn report(&mut self, message: impl Into<String>) {
        self.faults.push(self.fault(message));
    }

    fn envelope(&self, schema: &str) -> Result<(), String> {
        if self.object.text("schema")?.is_empty() {
            return Err(
                "a blob has no `schema`; if this file is not part of the catalog, name it in `.indexignore`".into()
            );
        }
        let mut keys: Vec<_> = self.object.fields().map(|(key, _)| (key.to_ascii_lowercase(), key)).collect();
        keys.sort_unstable();
        if let Some([(_, a), (_, b)]) = keys.array_windows().find(|[a, b]| a.0 == b.0 && a.1 != b.1) {
            return Err(format!("the keys `{a}` and `{b}` differ only in case; keep one"));
        }
        let required: &[&str] = match schema {
            "olm.package" => &["name"],
            "olm.channel" | "olm.bundle" | IMAGES_SCHEMA => &["package", "name"],
            "olm.deprecations" => &["package"],
            _ => &[],
        };
        for key in ["package", "name"] {
            if self.object.text(key)?.is_empty() && required.contains(&key) {
                return Err(format!("an `{schema}` blob has no `{key}`"));
            }
        }
        Ok(())
    }

    fn package(&mut self, name: &str) -> Result<Body, String> {
        if !is_label(name) {
            self.report("its name must be up to 63 lower-case letters, digits and hyphens, with no hyphen at an end");
        }
        let display = || {
            self.object.text("description")?;
            self.object.objects("properties")?;
            decode_base64(&self.object.object("icon")?.text("base64data")?).ok_or("its icon is not base64".to_owned())
        };
        if let Err(message) = display() {
            self.report(message);
        }
        Ok(Body::Package { default_channel: self.object.text("defaultChannel")? })
    }

    fn channel(&mut self) -> Result<Body, String> {
        self.object.objects("properties")?;
        let mut entries = Vec::new();
        for object in self.object.objects("entries")? {
            let (name, mut skips) = (object.text("name")?, object.texts("skips")?);
            let mut report = |message: String| self.faults.push(self.fault(message).in_bundle(&name));
            if skips.iter().any(String::is_empty) {
                report("`skips` has an empty name".into());
                skips.retain(|name| !name.is_empty());
            }
            let present = |text: String| (!text.is_empty()).then_some(text);
            let skip_range = present(object.text("skipRange")?)
                .and_then(|range| range.parse().map_err(|error| report(format!("`skipRange`: {error}"))).ok());
            entries.push(Entry { name, replaces: present(object.text("replaces")?), skip_range, skips });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|second, first| {
            if second.name == first.name {
                self.faults.push(self.fault("the channel lists it twice").in_bundle(&first.name));
            }
            second.name == first.name
        });
        entries.shrink_to_fit();
        Ok(Body::Channel(entries))
    }

    fn bundle(&mut self, shared: &Shared) -> Body {
        let mut problems = Vec::new();
        let bundle = Bundle::parse(self.object, shared, &mut problems).map_err(|message| self.report(message)).ok();
        problems.into_iter().for_each(|message| self.report(message));
        let Some(bundle) = bundle else { return Body::Bundle(None) };
        for image in bundle.declared_images() {
            if let Err(error) = image.parse::<Reference>() {
                self.report(format!("`{image}` is not an image reference: {error}"));
            }
        }
        for dependency in &bundle.requires {
            if let Dependency::Invalid(reason) = dependency {
                let fault = self.fault(format!("it can never be installed, as a dependency cannot be read: {reason}"));
                self.faults.push(Fault { kind: FaultKind::Dependency, ..fault });
            }
        }
        Body::Bundle(Some(Box::new(bundle)))
    }

    fn deprecations(&mut self) -> Result<Body, String> {
        self.subject.kind = FaultKind::Deprecation;
        let entry = |entry: &Object| {
            let reference = entry.object("reference")?;
            let (schema, name) = (reference.text("schema")?, reference.text("name")?);
            Ok(Deprecation { schema, name, message: entry.text("message")? })
        };
        self.object.objects("entries")?.iter().map(entry).collect::<Result<_, _>>().map(Body::Deprecations)
    }
}

/// The end of a message about a name that does not exist.
pub(super) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a String>) -> String {
    // Bounded, so that a catalog with many such faults does not take quadratic time.
    let known = known.into_iter().take(1000).map(String::as_str);
    nearest(name, known).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}
