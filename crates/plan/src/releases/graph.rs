//! The graph image: the data of an update service, on top of a base image that can copy it out.

use std::collections::BTreeMap;

use ferry_archive::lock::{Graph, Image, Lock};
use ferry_oci::build::{self, ImageBuilder, Layer, LayerBuilder};
use ferry_oci::layers::{self, LayerError, Wanted};
use ferry_oci::{Descriptor, Digest, ImageConfig, Manifest, MemoryStore, Platform, Reference, media_type};
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use serde_json::json;

use super::{asked_architectures, services};
use crate::Request;
use crate::config::Releases;
use crate::faults::COPY_THE_FOLDER;
use crate::upstream::{Unavailable, Upstream, is_whole};

const DATA_FOLDER: &str = "var/lib/cincinnati-graph-data";
/// Where the update service's pod mounts the volume that it reads.
const VOLUME: &str = "/var/lib/cincinnati/graph-data";
const MAX_DATA_BYTES: u64 = 128 << 20;
const WHAT: &str = "cannot build the graph image";

/// The lock's entry, and the layers that it takes from its base. The same data and base give the same digest.
pub async fn build(upstream: &Upstream, section: &Releases) -> Result<(Graph, BTreeMap<Digest, u64>), Failure> {
    let reference = services::graph_base()?;
    let digest = upstream.resolve(&reference).await.map_err(|fault| unavailable(&reference, &fault))?;
    on_base(upstream, section, reference, digest).await
}

/// Builds it again if the lock's folder lacks it, which works for as long as the data has not changed.
pub async fn restore(upstream: &Upstream, lock: &Lock) -> Result<(), Failure> {
    let Some(graph) = &lock.graph else { return Ok(()) };
    if is_whole(&*upstream.store(), graph.digest, &graph.mirrored) {
        return Ok(());
    }
    let rebuilt = match &Request::of(lock)?.config.platform {
        Some(section) => Some(on_base(upstream, section, graph.reference.clone(), graph.digest).await?.0),
        None => None,
    };
    if rebuilt.is_some_and(|rebuilt| rebuilt.mirrored.digest == graph.mirrored.digest) {
        return Ok(());
    }
    let finding = Finding::error(Code::LockIncomplete, "the lock alone does not give its graph image again");
    Err(Failure::new(Exit::Failed, finding.cause("the graph's data has changed since").hint(COPY_THE_FOLDER)))
}

async fn on_base(
    upstream: &Upstream,
    section: &Releases,
    reference: Reference,
    digest: Digest,
) -> Result<(Graph, BTreeMap<Digest, u64>), Failure> {
    let unavailable = |fault| unavailable(&reference, &fault);
    let top = upstream.manifest(&reference, digest).await.map_err(unavailable)?;
    let attachments = upstream.whole_attachments(&reference, digest).await.map_err(unavailable)?;
    let tarball = services::graph_data(&upstream.web).await?;
    let (data, content) = blocking(move || data_layer(tarball)).await?;

    let (mut small, mut layers) = (BTreeMap::from([(data.descriptor.digest, content)]), BTreeMap::new());
    let mut built = Vec::new();
    for base in bases(&top, &asked_architectures(section)) {
        let manifest = upstream.manifest(&reference, base.digest).await.map_err(unavailable)?;
        if let Some(config) = manifest.config() {
            upstream.metadata_blob(&reference, config).await.map_err(unavailable)?;
        }
        let config = ImageConfig::read(&*upstream.store(), &manifest).or_fail(Exit::Failed, WHAT)?;
        let image = with_data(&manifest, config, data.clone())?;
        layers.extend(manifest.layers().iter().map(|layer| (layer.digest, layer.size)));
        built.push(Descriptor { platform: base.platform, ..image.manifest.descriptor() });
        small.extend([&image.config, image.manifest.bytes()].map(|bytes| (Digest::of(bytes), bytes.to_vec())));
    }
    let built = match &built[..] {
        [only] if !top.is_index() => only.digest,
        [] => return Err(Failure::message(Exit::Failed, format!("{WHAT}: its base {reference} holds no image"))),
        children => {
            let index = build::index(children, &BTreeMap::new()).or_fail(Exit::Failed, WHAT)?;
            small.insert(index.digest(), index.bytes().to_vec());
            index.digest()
        }
    };
    small.iter().try_for_each(|(digest, content)| upstream.write(digest, content)).map_err(unavailable)?;
    let mirrored = Image {
        reference: reference.clone(),
        digest: built,
        size: small.values().map(|content| content.len() as u64).chain(layers.values().copied()).sum(),
        reasons: vec!["graph image for the update service, built on this base".to_owned()],
        needed_by: Default::default(),
        path: section.target_repos.graph.clone(),
        tag: Some("latest".to_owned()),
        absent: Default::default(),
        attachments: Vec::new(),
    };
    Ok((Graph { reference, digest, attachments, mirrored }, layers))
}

fn unavailable(base: &Reference, fault: &Unavailable) -> Failure {
    Failure::new(Exit::Failed, fault.finding(format!("{WHAT} on {base}")))
}

/// The base's images for the releases' architectures, or all of them if it has none of those.
fn bases(top: &Manifest, architectures: &[String]) -> Vec<Descriptor> {
    if !top.is_index() {
        return vec![top.descriptor()];
    }
    let real = top.children().iter().filter(|child| !child.platform.as_ref().is_some_and(Platform::is_unknown));
    let is_asked =
        |child: &Descriptor| child.platform.as_ref().is_some_and(|it| architectures.contains(&it.architecture));
    let (asked, others): (Vec<_>, Vec<_>) = real.cloned().partition(is_asked);
    if asked.is_empty() { others } else { asked }
}

fn with_data(base: &Manifest, config: ImageConfig, data: Layer) -> Result<build::Image, Failure> {
    if base.is_index() || config.diff_ids.len() != base.layers().len() {
        return Err(Failure::message(Exit::Failed, format!("{WHAT}: the config of its base does not list its layers")));
    }
    let settings = config.json["config"].as_object().into_iter().flatten();
    let image =
        settings.fold(ImageBuilder::new(config.platform), |image, (field, value)| image.set(field, value.clone()));
    let lower =
        base.layers().iter().cloned().zip(config.diff_ids).map(|(descriptor, diff_id)| Layer { descriptor, diff_id });
    let command = json!(["/bin/bash", "-c", format!("exec cp -rp /{DATA_FOLDER}/* {VOLUME}")]);
    lower.chain([data]).fold(image, ImageBuilder::layer).set("Cmd", command).build().or_fail(Exit::Failed, WHAT)
}

/// The tarball's files in order of name, with none of its times, owners and modes.
fn data_layer(tarball: Vec<u8>) -> Result<(Layer, Vec<u8>), Failure> {
    let what = format!("{WHAT}: its data is not a .tar.gz of plain files");
    // A tarball is a layer but for its name, so the reader of layers, with its limits, takes it.
    let (store, descriptor) = (MemoryStore::new(), Descriptor::of(media_type::OCI_LAYER_GZIP, &tarball));
    let as_layer = Layer { diff_id: store.add(tarball), descriptor };
    let as_image =
        ImageBuilder::new(Platform::default()).layer(as_layer).build().or_fail(Exit::Failed, &what)?.manifest;
    let wanted =
        Wanted { folders: &[""], beside: &[], max_file_bytes: MAX_DATA_BYTES, max_total_bytes: MAX_DATA_BYTES };
    let mut files = BTreeMap::new();
    let walked = layers::walk(&store, &as_image, wanted, |file| {
        let mut content = Vec::new();
        file.content.read_to_end(&mut content).map_err(|error| LayerError::Unreadable(as_image.digest(), error))?;
        files.insert(format!("{DATA_FOLDER}/{}", file.path), content);
        Ok::<_, LayerError>(())
    });
    walked.or_fail(Exit::Failed, &what)?;
    if files.is_empty() {
        return Err(Failure::message(Exit::Failed, what));
    }
    let mut layer = LayerBuilder::new(Vec::new());
    let written = files.iter().try_for_each(|(path, content)| layer.file(path, 0o644, content));
    written.and_then(|()| layer.finish()).or_fail(Exit::Failed, WHAT)
}
