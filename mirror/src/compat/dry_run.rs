//! `--dry-run`: says what would go where, and copies nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ferry_archive::Transfer;
use ferry_archive::lock::{Image, Lock, is_made_up};
use ferry_oci::Manifest;
use ferry_plan::config::Config;
use ferry_registry::{Client, keep_alive_tag};
use ferry_report::{Code, Exit, Failure, Finding, OrFail, count, emit, print, print_json};
use ferry_site::{Destination, Site};
use serde_json::json;

use crate::publish::{self, Publishing};

pub struct DryRun<'a> {
    pub config: &'a Config,
    pub content: &'a Transfer,
    pub working_dir: &'a Path,
    /// oc-mirror's cache, which stands for an archive and for the source of what ferry builds itself.
    pub cache: Destination,
    /// List the children of each index too.
    pub with_children: bool,
    pub json: bool,
}

impl DryRun<'_> {
    /// `missing.txt` has the images of which the archive would carry a layer.
    pub fn to_archive(&self, base: Option<&Lock>) -> Result<(), Failure> {
        let Transfer { lock, store } = self.content;
        let is_new = |digest: &ferry_oci::Digest| {
            base.is_none_or(|base| lock.layers.contains_key(digest) && !base.layers.contains_key(digest))
        };
        let mut missing = Vec::new();
        for image in lock.all_images() {
            let manifests = image.manifests(&**store).or_fail(Exit::Damaged, "cannot read the plan's manifests")?;
            if manifests.iter().flat_map(Manifest::blobs).any(|blob| is_new(&blob.digest)) {
                missing.push(image);
            }
        }
        self.write("missing.txt", &self.lines(missing, &self.cache)?)?;
        self.finish(&self.cache)
    }

    /// Writes the cluster resources too. The registry is only read, for the rules of earlier imports.
    pub async fn to_registry(
        &self,
        client: &Client,
        destination: &Destination,
        args: &Publishing,
    ) -> Result<(), Failure> {
        let (insecure, mut site) = match publish::site(client, destination).await {
            Ok(site) => (publish::is_insecure(&site).await.unwrap_or_default(), site),
            Err(failure) => {
                let warning = Finding::warning(Code::DryRunPartial, "the cluster resources leave out earlier imports");
                emit([&failure.findings.iter().map(Finding::one_line).fold(warning, Finding::cause)]);
                (false, Site::open(publish::ledger(client, destination)?).await?)
            }
        };
        site.suppose(self.content, args.max_nested_paths)?;
        publish::write_resources(&site, insecure, &args.out, &args.audience)?;
        self.finish(&site.ledger.destination)
    }

    fn finish(&self, destination: &Destination) -> Result<(), Failure> {
        let lines = self.lines(self.content.lock.all_images(), destination)?;
        let path = self.write("mapping.txt", &lines)?;
        match self.json {
            true => print_json(&json!({"mapping": path, "images": lines.len()})),
            false => print(format_args!("would mirror {}; see {}", count(lines.len(), "image"), path.display())),
        }?;
        ferry_report::next("run the same command without the flag for a dry run");
        Ok(())
    }

    fn lines<'i>(
        &self,
        images: impl IntoIterator<Item = &'i Image>,
        destination: &Destination,
    ) -> Result<BTreeSet<String>, Failure> {
        let mut lines = BTreeSet::new();
        for image in images {
            let (to, tag) = (destination.name(&image.path)?, image.tag.clone());
            let tag = tag.unwrap_or_else(|| keep_alive_tag(&image.digest));
            lines.insert(format!("{}=docker://{to}:{tag}\n", self.source(image, &tag)));
            if self.with_children {
                let manifests = image.own_manifests(&*self.content.store);
                let manifests = manifests.or_fail(Exit::Damaged, "cannot read the plan's manifests")?;
                for child in manifests.iter().map(Manifest::digest).filter(|child| *child != image.digest) {
                    lines.insert(format!("docker://{}@{child}=docker://{to}@{child}\n", image.reference.name()));
                }
            }
        }
        Ok(lines)
    }

    fn source(&self, image: &Image, tag: &str) -> String {
        let catalogs = self.config.operators.iter().map(|operator| &operator.catalog);
        let mut named = catalogs.chain(self.config.additional_images.iter().map(|image| &image.name));
        let is_graph = self.content.lock.graph.as_ref().is_some_and(|graph| graph.mirrored == *image);
        match named.find(|source| source.layout.is_some() && source.value == image.reference) {
            Some(layout) => layout.to_string(),
            None if is_graph || is_made_up(image.reference.host()) => {
                format!("docker://{}/{}:{tag}", self.cache, image.path)
            }
            None => format!("docker://{}", image.reference),
        }
    }

    fn write(&self, name: &str, lines: &BTreeSet<String>) -> Result<PathBuf, Failure> {
        let folder = self.working_dir.join("dry-run");
        let (path, text) = (folder.join(name), String::from_iter(lines.iter().map(String::as_str)));
        ferry_report::replace_file(&path, text.as_bytes())
            .or_fail(Exit::Failed, format!("cannot write `{}`", path.display()))?;
        Ok(path)
    }
}
