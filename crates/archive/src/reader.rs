//! An archive on its media, opened read-only.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ferry_oci::{Digest, Store, StoreError};
use ferry_report::{Code, Exit, Failure, Finding, some_of};
use rayon::prelude::*;

use crate::blob_reader::{BlobReader, Shared};
use crate::label::SetId;
use crate::lock::Lock;
use crate::media::Media;
use crate::open::Candidates;
use crate::piece::Flaws;
use crate::report::{self, Damage, Report};
use crate::shelf::{EndFlaw, OnBytes, Shelf};
use crate::table::{Kind, Table};

/// One set of volumes. Opening it proves only that its table and lock are intact; see [`Self::check`].
pub struct Archive {
    shared: Arc<Shared>,
    /// Shared with a [`crate::Transfer`], since a large lock takes tens of MiB.
    pub(crate) lock: Arc<Lock>,
    unfinished: BTreeMap<u32, PathBuf>,
    /// About files that are no part of it.
    strangers: Vec<Finding>,
}

/// What a key must be checked against. The bytes are the table, which covers all else.
#[derive(Clone, Copy, Debug)]
pub struct Signed<'a> {
    pub bytes: &'a [u8],
    /// ECDSA P-256 over SHA-256, in DER.
    pub signature: &'a [u8],
}

impl Archive {
    /// Opens the one set in these folders or files. Volumes of other sets, and missing ones, are left for a check to
    /// report; it fails only if it cannot read the table or the lock.
    pub fn open(places: &[PathBuf]) -> Result<Self, Failure> {
        let (mut sets, mut strangers) = find(places)?;
        sets.sort_by_key(Candidates::rank);
        let main = sets.pop().ok_or_else(|| nothing_found(places, &strangers))?;
        for (other, (volume, path)) in sets.iter().flat_map(|other| other.files().map(move |file| (other, file))) {
            let finding = report::foreign(path, volume, other.set).cause(format!(
                "set {} is the one being read; of set {}, {} volumes are here",
                main.set,
                other.set,
                other.presence()
            ));
            strangers.push(finding.hint("give one set at a time: move it away, or name the files of one set"));
        }
        Self::open_set(main, strangers)
    }

    /// Opens every set in these folders or files, in the order in which the places were named.
    pub fn open_all(places: &[PathBuf]) -> Result<Vec<Self>, Failure> {
        let (mut sets, mut strangers) = find(places)?;
        if sets.is_empty() {
            return Err(nothing_found(places, &strangers));
        }
        let named_at = |path: &Path| places.iter().position(|place| path.starts_with(place));
        sets.sort_by_key(|set| set.files().map(|(_, path)| (named_at(path), path.to_owned())).min());
        sets.into_iter().map(|set| Self::open_set(set, std::mem::take(&mut strangers))).collect()
    }

    fn open_set(candidates: Candidates, mut strangers: Vec<Finding>) -> Result<Self, Failure> {
        let (shelf, lock) = candidates.open(&mut strangers).map_err(|mut failure| {
            failure.findings.append(&mut strangers);
            failure
        })?;
        let proven = shelf.layout.items.iter().map(|_| AtomicBool::new(false)).collect();
        let shared = Arc::new(Shared { shelf, proven });
        Ok(Self { shared, lock: Arc::new(lock), unfinished: candidates.unfinished, strangers })
    }

    pub fn set(&self) -> SetId {
        self.shelf().layout.set()
    }

    pub fn lock(&self) -> &Lock {
        &self.lock
    }

    /// The lock as it is stored, which is what the signed table names.
    pub fn lock_bytes(&self) -> io::Result<Vec<u8>> {
        let read = |kind: Kind| {
            let mut bytes = Vec::new();
            let index =
                self.shelf().layout.items.iter().position(|item| item.kind == kind).ok_or(ErrorKind::NotFound)?;
            BlobReader::new(&self.shared, index, 0).read_to_end(&mut bytes).map(|_| bytes)
        };
        read(Kind::Lock).or_else(|_| read(Kind::LockCopy))
    }

    pub fn signed(&self) -> Option<Signed<'_>> {
        let layout = &self.shelf().layout;
        layout.signature.as_ref().map(|signature| Signed { bytes: &layout.table, signature: signature.der() })
    }

    pub fn volume_count(&self) -> u32 {
        self.shelf().layout.volume_count()
    }

    /// The size of all its volumes.
    pub fn size(&self) -> u64 {
        self.shelf().layout.size()
    }

    /// The size of a blob or a tool that it carries. A delta does not carry the layers that it omits.
    pub fn size_of(&self, digest: &Digest) -> Option<u64> {
        let layout = &self.shelf().layout;
        layout.find(digest).map(|index| layout.items[index].size)
    }

    /// Reads a blob or a tool from `offset` on. From 0, it fails rather than give the last bytes of wrong content.
    pub fn read_blob(&self, digest: &Digest, offset: u64) -> Result<BlobReader, StoreError> {
        let shelf = self.shelf();
        let is_there =
            |&index: &usize| shelf.layout.pieces(index).iter().all(|piece| shelf.file(piece.volume).is_some());
        let index = shelf.layout.find(digest).filter(is_there).ok_or(StoreError::Missing(*digest))?;
        Ok(BlobReader::new(&self.shared, index, offset))
    }

    /// Checks every byte of every volume, and that the set holds what its lock asks for and nothing else.
    /// `on_bytes` is called from several threads.
    pub fn check(&self, on_bytes: OnBytes<'_>) -> Report {
        self.check_set(|_| true, on_bytes)
    }

    /// As [`Self::check`], without reading the content of layers.
    pub fn check_all_but_layers(&self) -> Report {
        self.check_set(|kind| *kind != Kind::Layer, &|_| ())
    }

    /// Checks the layers that [`Self::read_blob`] has not read whole. After [`Self::check_all_but_layers`], this
    /// completes the check with no layer read twice.
    pub fn check_unread_layers(&self, on_bytes: OnBytes<'_>) -> Report {
        let items = self.shelf().layout.items.iter().enumerate();
        let unread =
            items.filter(|(index, item)| item.kind == Kind::Layer && !self.shared.proven[*index].load(Relaxed));
        let (flaws, bytes) = self.hash(unread.map(|(index, _)| index).collect(), on_bytes);
        self.report(flaws, Vec::new(), bytes)
    }

    fn check_set(&self, is_hashed: impl Fn(&Kind) -> bool, on_bytes: OnBytes<'_>) -> Report {
        let (shelf, items) = (self.shelf(), &self.shelf().layout.items);
        let (hashed, framed): (Vec<_>, Vec<_>) = (0..items.len()).partition(|&index| is_hashed(&items[index].kind));
        let ((mut flaws, bytes), mismatch) = rayon::join(|| self.hash(hashed, on_bytes), || self.compare_with_lock());
        let frames = framed.into_par_iter().map(|index| (index, shelf.check_frames(index)));
        flaws.par_extend(frames.filter(|(_, flaws)| !flaws.is_empty()));
        let ends = shelf
            .layout
            .volumes()
            .flat_map(|volume| shelf.check_ends(volume).into_iter().map(move |end| (volume, end)));

        // A damaged manifest also makes the comparison fail, and is reported in its own right.
        let mismatch = mismatch.filter(|_| flaws.keys().all(|&index| items[index].kind != Kind::Small));
        let mut report = self.report(flaws, ends.collect(), bytes);
        report.findings.extend(mismatch.into_iter().chain(self.strangers.iter().cloned()));
        report
    }

    fn hash(&self, items: Vec<usize>, on_bytes: OnBytes<'_>) -> (BTreeMap<usize, Flaws>, u64) {
        let total = AtomicU64::new(0);
        let flaws = self.shelf().check_items(items.clone(), &|bytes| {
            total.fetch_add(bytes, Relaxed);
            on_bytes(bytes);
        });
        items.into_iter().for_each(|index| self.shared.proven[index].store(!flaws.contains_key(&index), Relaxed));
        (flaws, total.into_inner())
    }

    /// The lock determines the table, so making it again proves that nothing is left out and nothing rides along.
    fn compare_with_lock(&self) -> Option<Finding> {
        let layout = &self.shelf().layout;
        let lock_file = layout.items.iter().find(|item| item.kind == Kind::Lock)?.clone();
        let finding =
            Finding::error(Code::ArchiveIncomplete, format!("set {} does not hold what its lock names", self.set()))
                .hint("make the archive again with `ferry mirror`");
        match Table::of(&self.lock, lock_file, self) {
            Ok((table, _)) if table.to_bytes() == layout.table => None,
            Ok((table, _)) => {
                let absent =
                    table.items.iter().filter(|item| item.is_blob() && self.size_of(&item.digest) != Some(item.size));
                let absent = some_of(absent.map(|item| item.digest), 10);
                Some(finding.cause(if absent.is_empty() {
                    "it holds other content".into()
                } else {
                    format!("it lacks {absent}")
                }))
            }
            Err(error) => Some(finding.caused_by(&error)),
        }
    }

    fn report(&self, flaws: BTreeMap<usize, Flaws>, ends: Vec<(u32, EndFlaw)>, bytes: u64) -> Report {
        let (shelf, set) = (self.shelf(), self.set());
        let place =
            |volume, offset, what, blob, flaw| Damage { set, volume, offset, what, blob, flaw, images: Vec::new() };
        let mut damage: Vec<Damage> = ends
            .into_iter()
            .map(|(volume, end)| place(volume, end.offset, end.what.to_owned(), None, end.flaw))
            .collect();
        for (index, flaws) in flaws {
            let item = &shelf.layout.items[index];
            let blob = item.is_blob().then_some(item.digest);
            let whole = blob.map_or_else(|| format!("`{}`", item.path()), |digest| format!("blob {digest}"));
            for (piece, flaw) in flaws {
                let what = piece.part.map_or_else(|| whole.clone(), |part| format!("part {part} of {whole}"));
                damage.push(place(piece.volume, piece.offset, what, blob, flaw));
            }
        }
        damage.sort_by_key(|place| (place.volume, place.offset));
        report::name_images(&mut damage, &self.lock, self);
        let findings = damage.chunk_by(|one, next| one.volume == next.volume).map(|places| {
            let volume = places[0].volume;
            self.shared.name(volume).finding(shelf.file(volume), self.unfinished.get(&volume), places)
        });
        Report { findings: findings.collect(), damage, bytes }
    }

    fn shelf(&self) -> &Shelf {
        &self.shared.shelf
    }
}

impl Store for Archive {
    fn open(&self, digest: &Digest) -> Result<Box<dyn Read + Send + '_>, StoreError> {
        Ok(Box::new(self.read_blob(digest, 0)?))
    }
}

/// The sets, and a warning for each file that is no volume.
fn find(places: &[PathBuf]) -> Result<(Vec<Candidates>, Vec<Finding>), Failure> {
    let Media { sets, others } = Media::scan(places)?;
    let others = others.into_iter().map(|why| Finding::warning(Code::NotAVolume, why));
    Ok((sets.into_values().filter_map(Candidates::new).collect(), others.collect()))
}

fn nothing_found(places: &[PathBuf], others: &[Finding]) -> Failure {
    let places = some_of(places.iter().map(|place| format!("`{}`", place.display())), 10);
    let finding = Finding::error(Code::NoVolumes, format!("there is no ferry volume in {places}"))
        .hint("name the folder that holds the `.tar` files which `ferry mirror` wrote; sub-folders are not searched");
    Failure::new(Exit::Damaged, others.iter().fold(finding, |finding, other| finding.cause(&other.message)))
}
