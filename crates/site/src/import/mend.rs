//! Putting back, from a transfer that its stream has left behind, what the site still needs and has lost.

use std::collections::HashSet;
use std::sync::Arc;

use ferry_archive::Transfer;
use ferry_archive::lock::Place;
use ferry_registry::Source;
use ferry_report::Failure;

use super::source::ContentSource;
use super::upload::{Upload, faults};
use crate::audit::{Deleted, needs};
use crate::lease::Lease;
use crate::placement::{self, Placed};
use crate::{Keep, Site};

/// Returns how many images that was. No record is written, and no tag is set that has moved on since.
pub async fn mend(mut site: Site, content: Transfer, layers: Arc<dyn Source>) -> Result<usize, Failure> {
    let lost = lost_images(&site, &content).await?;
    if lost.is_empty() {
        return Ok(0);
    }
    let source = Arc::new(ContentSource::new(content.clone(), layers));
    let upload = Upload { blobs: placement::blobs(&lost), source };
    drop(upload.send(Arc::new(site.ledger.client.clone()), &site.ledger, &lost).await?);
    let lease = Lease::take(&site.ledger, "import").await?;
    let work = async {
        site.refresh().await?;
        let lost = lost_images(&site, &content).await?;
        upload.commit(&site.ledger, &lost, &|_| true).await.map(|_| lost.len())
    };
    lease.hold(work).await
}

async fn lost_images(site: &Site, content: &Transfer) -> Result<Vec<Placed>, Failure> {
    let (ledger, id) = (&site.ledger, content.lock.content_id());
    let Some(import) = ledger.imports.iter().rfind(|import| import.record.content == id) else { return Ok(Vec::new()) };
    let (retention, deleted) = (needs(site, &Keep::default()).await?, Deleted::read(ledger).await?);
    let mut images = ledger.as_stored(import, content)?;
    images.retain(|image| {
        retention.images.get(&image.key()).is_some_and(|need| need.is_required) && !deleted.since(import, &image.key())
    });
    let moved = images.iter().filter_map(|image| {
        let tag = image.tag.clone()?;
        let holders = site.holders(&(image.repository.clone(), tag.clone()));
        let path = ledger.destination.below(&image.repository).to_owned();
        holders.iter().any(|holder| holder.digest != image.digest).then_some(Place { path, tag: Some(tag) })
    });
    let moved = moved.collect();
    placement::leave_tags(&mut images, &moved, &ledger.destination);
    let broken: HashSet<_> = faults(ledger, &images).await?.into_iter().map(|(image, _)| image.key()).collect();
    images.retain(|image| broken.contains(&image.key()));
    Ok(images)
}
