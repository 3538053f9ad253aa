//! Signatures, attestations and SBOMs: cosign's tags, the referrers API and its fallback tag.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use ferry_http::Method;
use ferry_oci::{Descriptor, Digest, Manifest, Platform, carrier, media_type};
use futures::future::{join_all, try_join, try_join_all};
use serde_json::{Value, json};

use crate::host::Lane;
use crate::repository::found;
use crate::{Error, ErrorKind, Repository, Result};

const COSIGN_SUFFIXES: [&str; 3] = ["sig", "att", "sbom"];
/// For one manifest, with the attachments of its attachments.
const MAX_ATTACHMENTS: usize = 10_000;
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Attachment {
    /// The manifest that was asked about, or another attachment.
    pub subject: Digest,
    /// cosign's tag, such as `sha256-<hex>.sig`. A referrer has none.
    pub tag: Option<String>,
    pub manifest: Manifest,
    /// What the registry has it as: its own digest, or that of its carrier.
    pub stored: Digest,
}

/// A tag that keeps a registry from collecting `digest`. Without a suffix it would be the referrers fallback tag.
pub fn keep_alive_tag(digest: &Digest) -> String {
    format!("{}.keep", digest.as_tag())
}

/// The digests that a fallback tag had while ferry entered the referrers of `list`, one at a time. A registry keeps
/// those lists untagged, and has no way to name them.
pub fn earlier_referrer_lists(list: &Manifest) -> Vec<Digest> {
    let entries = written_entries(list);
    (1..entries.len()).map(|length| Digest::of(referrer_list(&entries[..length]).as_bytes())).collect()
}

fn referrer_list(entries: &[Value]) -> String {
    json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": entries}).to_string()
}

fn written_entries(list: &Manifest) -> Vec<Value> {
    let written: Value = serde_json::from_slice(list.bytes()).unwrap_or_default();
    written["manifests"].as_array().cloned().unwrap_or_default()
}

impl Repository {
    /// Everything attached to a manifest, and to those attachments in turn, in an order that depends only on content.
    /// The children of an index are manifests of their own, to be asked about separately.
    ///
    /// The list is empty only if the registry said "not found" to every question; any other failure is an error.
    pub async fn attachments(&self, digest: &Digest) -> Result<Vec<Attachment>> {
        let mut all = Vec::new();
        let mut seen = HashSet::from([*digest]);
        let mut subjects = vec![*digest];
        for _ in 0..MAX_DEPTH {
            let level = try_join_all(subjects.iter().map(|subject| self.attached_to(subject))).await?;
            let level: Vec<_> = level.into_iter().flatten().collect();
            subjects = level.iter().map(|found| found.manifest.digest()).filter(|new| seen.insert(*new)).collect();
            all.extend(level);
            if subjects.is_empty() {
                return Ok(all);
            }
            if all.len() > MAX_ATTACHMENTS {
                break;
            }
        }
        Err(too_many().about(self.describe(&digest.to_string())))
    }

    /// One round trip when there is nothing, since all questions go out together.
    async fn attached_to(&self, subject: &Digest) -> Result<Vec<Attachment>> {
        // Caches such as Harbor's and Quay's list only the tags that have been pulled, so a list proves absence only
        // on distribution, which is known by its lack of the route.
        let known =
            if self.routes_referrers(subject).await { None } else { self.host.tag_cache.for_signatures(self).await };
        let known = &known;
        let read = |tag: String| async move {
            if known.as_ref().is_some_and(|tags| !tags.contains(&tag)) {
                return Ok(None);
            }
            Ok(found(self.tagged_manifest(&tag).await)?.map(|manifest| (Some(tag), manifest)))
        };
        let tagged = try_join_all(COSIGN_SUFFIXES.map(|suffix| read(format!("{}.{suffix}", subject.as_tag()))));
        let referrers = async {
            // The tag counts even beside the API: content that was copied in tag by tag may be listed only there.
            let (listed, fallback) = try_join(self.listed_referrers(subject), read(subject.as_tag())).await?;
            self.referrers(subject, listed.unwrap_or_default(), fallback.map(|(_, index)| index)).await
        };
        let (tagged, referrers) = try_join(tagged, referrers).await?;
        let all = tagged.into_iter().flatten().chain(referrers.into_iter().map(|manifest| (None, manifest)));
        let attachment = |(tag, stored): (_, Manifest)| Attachment {
            subject: *subject,
            tag,
            stored: stored.digest(),
            manifest: carrier::open(&stored).unwrap_or(stored),
        };
        Ok(all.map(attachment).collect())
    }

    /// Fetches what the API and the fallback tag list, sorted by digest.
    async fn referrers(&self, subject: &Digest, listed: Vec<Digest>, index: Option<Manifest>) -> Result<Vec<Manifest>> {
        let entries = index.iter().filter(|index| index.digest() != *subject).flat_map(Manifest::children);
        let digests: BTreeSet<_> = entries.map(|entry| entry.digest).chain(listed).collect();
        if digests.len() > MAX_ATTACHMENTS {
            return Err(too_many().about(self.describe(&subject.to_string())));
        }
        // Entries can be stale or wrong, so each manifest speaks for itself.
        let manifests = join_all(digests.iter().map(|digest| self.manifest(digest))).await;
        let manifests = manifests.into_iter().filter_map(|manifest| found(manifest).transpose());
        let mut manifests = manifests.collect::<Result<Vec<_>>>()?;
        manifests.retain(|manifest| manifest.subject().is_some_and(|named| named.digest == *subject));
        Ok(manifests)
    }

    /// Whether the referrers API answers for `subject`, which should exist.
    pub async fn has_referrers_api(&self, subject: &Digest) -> Result<bool> {
        match self.listed_referrers(subject).await {
            // Harbor before 2.8, and proxies that list the paths they allow, deny what they do not know.
            Err(error) if error.kind() == ErrorKind::Denied => Ok(false),
            listed => Ok(listed?.is_some()),
        }
    }

    /// What the referrers API lists, or `None` if there is no such API.
    async fn listed_referrers(&self, subject: &Digest) -> Result<Option<Vec<Digest>>> {
        if !self.routes_referrers(subject).await {
            return Ok(None);
        }
        let mut digests = Vec::new();
        let read = |page: Bytes| {
            #[derive(serde::Deserialize)]
            struct Page {
                // Required, yet Go writes an empty list as `null`.
                #[serde(deserialize_with = "Option::deserialize")]
                manifests: Option<Vec<Descriptor>>,
            }
            let kind = if digests.is_empty() { ErrorKind::NotFound } else { ErrorKind::Refused };
            let page: Page =
                serde_json::from_slice(&page).map_err(|_| Error::new(kind, "the referrers are no index"))?;
            digests.extend(page.manifests.into_iter().flatten().map(|entry| entry.digest));
            if digests.len() > MAX_ATTACHMENTS { Err(too_many()) } else { Ok(()) }
        };
        match self.pages(&format!("referrers/{subject}"), read).await {
            Ok(()) => Ok(Some(digests)),
            Err(error) if error.is_not_found() => Ok(None),
            // Artifactory says 406, and others have their own ways to say "no such API".
            Err(error)
                if error.kind() == ErrorKind::Refused && matches!(error.status(), Some(400 | 405 | 406 | 501)) =>
            {
                Ok(None)
            }
            Err(error) => Err(error.about(format!("the referrers of {}", self.describe(&subject.to_string())))),
        }
    }

    /// False only when the server's router does not know the path, which then holds for all its repositories.
    async fn routes_referrers(&self, subject: &Digest) -> bool {
        let ask = async {
            let request = self.request(Method::GET, &format!("referrers/{subject}")).await?;
            self.host.send(Lane::Short, &self.access("pull"), request).await
        };
        *self.host.routes_referrers.get_or_init(|| async { !ask.await.is_err_and(|error| error.is_unrouted()) }).await
    }

    /// Adds `referrer` to the index under the fallback tag, unless the registry lists referrers itself.
    pub(crate) async fn enter_referrer(&self, subject: &Digest, referrer: &Manifest) -> Result<()> {
        // Quay has the API but does not say so when a referrer is pushed.
        if self.has_referrers_api(subject).await? {
            return Ok(());
        }
        let _turn = self.host.fallback_turn(subject).await;
        let mut entries = match found(self.tagged_manifest(&subject.as_tag()).await)? {
            None => Vec::new(),
            // oc-mirror keeps an image alive under this tag, so the image gets another before the tag moves.
            Some(image) if image.digest() == *subject => {
                self.put(&image, Some(&keep_alive_tag(subject))).await?;
                Vec::new()
            }
            Some(index) if index.children().iter().any(|entry| entry.digest == referrer.digest()) => return Ok(()),
            Some(index) if index.media_type() == media_type::OCI_INDEX => self.live_entries(&index).await?,
            Some(other) => {
                let cause = format!("this tag must list referrers, but holds the image {}", other.digest());
                let error = Error::refused(cause).with_hint("give that image another tag, and delete this one");
                return Err(error.about(self.describe(&subject.as_tag())));
            }
        };
        // Quay 3.8 wants a platform for each entry.
        let platform = self.host.is_quay().await?.then(Platform::unknown);
        entries.push(json!(Descriptor { platform, ..referrer.referrer_descriptor() }));
        let index = Manifest::parse(referrer_list(&entries)).map_err(|error| Error::refused(error.to_string()))?;
        self.put(&index, Some(&subject.as_tag())).await.map(drop)
    }

    /// The entries as they are written, less those that have been deleted: a registry refuses an index with one.
    async fn live_entries(&self, index: &Manifest) -> Result<Vec<Value>> {
        let live = try_join_all(index.children().iter().map(|entry| self.has_manifest(&entry.digest))).await?;
        Ok(written_entries(index).into_iter().zip(live).filter_map(|(entry, live)| live.then_some(entry)).collect())
    }
}

fn too_many() -> Error {
    Error::refused(format!("it has more than {MAX_ATTACHMENTS} attachments, or they nest more than {MAX_DEPTH} deep"))
}
