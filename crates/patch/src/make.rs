//! Writes a patch.

use std::fs::File;
use std::io::Write;

use crate::base::{Base, Source};
use crate::content::Content;
use crate::corrections::Corrections;
use crate::error::MakeError;
use crate::frame::{Frame, write_end, write_header};
use crate::huffman::Match;
use crate::inflate::{FromStart, Unpacker};
use crate::limits::{MAX_BASES, MAX_UNPACKED_BYTES};
use crate::matcher::Matcher;
use crate::predict::{CHUNK, Model, Predictor};
use crate::record::{Record, Table, spans};

/// Writes a patch that gives `layer` from `bases`. The same inputs give the same bytes. It uses one thread and no
/// scratch file, and does not check its result. The numbers that `progress` gets add up to the layer's size.
pub fn make(layer: &File, bases: &[&Base], out: &mut dyn Write, progress: &dyn Fn(u64)) -> Result<(), MakeError> {
    let base_sizes: Vec<u64> = bases.iter().map(|base| base.size()).collect();
    if bases.len() > MAX_BASES || base_sizes.iter().any(|&size| size > MAX_UNPACKED_BYTES) {
        return Err(MakeError::Unpatchable("its bases are too many or too large"));
    }
    let size = layer.metadata()?.len();
    write_header(size, &base_sizes, out)?;
    let (mut unpacker, mut done) = (Unpacker::new(FromStart(layer, 0), size), 0);
    let (mut matcher, mut chooser) = (Matcher::new(Source(bases))?, Chooser::default());
    while unpacker.advance()? {
        let (records, content, matches) = (&unpacker.records, unpacker.content(), &unpacker.matches);
        let (model, corrections) = chooser.correct(records, content, matches);
        let mut listed = Vec::new();
        spans(records, content, matches).for_each(|(record, span)| record.write(span, &mut listed));
        let (count, length) = (records.len(), content.len());
        let content = Content::of(content, &matcher.stretches(content)?, Source(bases))?;
        Frame { count, length, model, content, records: listed, corrections }.write(out)?;
        progress(unpacker.position() - done);
        done = unpacker.position();
    }
    Ok(write_end(out)?)
}

/// Keeps a predictor while it does well, and else tries them all on a sample.
#[derive(Default)]
struct Chooser {
    predictor: Option<Predictor>,
    does_well: bool,
    /// The wait doubles, since no predictor suits some compressors.
    frames: u64,
    next_trial: u64,
}

const SAMPLE_MATCHES: usize = 16 << 10;

/// Whether no other predictor could save much.
fn is_good(corrections: &Corrections, matches: &[Match]) -> bool {
    corrections.size() <= 32 + matches.len() / 256
}

impl Chooser {
    fn correct(&mut self, records: &[Record<Table>], content: &[u8], matches: &[Match]) -> (Model, Corrections) {
        let mut model = self.predictor.as_ref().map_or(Model::FIRST, |predictor| predictor.model);
        if !self.does_well && self.frames >= self.next_trial && !matches.is_empty() {
            model = best_model(records, content, matches);
            self.next_trial = 2 * self.frames + 1;
        }
        self.predictor.take_if(|predictor| predictor.model != model);
        let predicted = self.predictor.get_or_insert_with(|| Predictor::new(model)).predict(records, content, 0);
        let corrections = Corrections::between(&predicted, matches);
        self.does_well = matches.len() >= SAMPLE_MATCHES && is_good(&corrections, matches);
        self.frames += 1;
        (model, corrections)
    }
}

/// The sample starts with the first record that has a match.
fn best_model(records: &[Record<Table>], content: &[u8], matches: &[Match]) -> Model {
    let all = || spans(records, content, matches).map(|(_, span)| span);
    let Some((first, span)) = all().enumerate().find(|(_, span)| !span.matches.is_empty()) else { return Model::FIRST };
    // It ends with a block or a chunk, where the fast encoders also stop.
    let enough = matches.get(SAMPLE_MATCHES).map_or(content.len(), |it| it.end());
    let end = all().map(|span| span.content.len()).find(|&end| end >= enough).unwrap_or(content.len());
    let end = end.min(span.start + 8 * CHUNK);
    let matches = &matches[..matches.partition_point(|it| it.end() <= end)];
    let mut best = (usize::MAX, Model::FIRST);
    for model in Model::all() {
        let predicted = Predictor::new(model).predict(&records[first..], &content[..end], span.start);
        let corrections = Corrections::between(&predicted, matches);
        if corrections.size() < best.0 {
            best = (corrections.size(), model);
        }
        if is_good(&corrections, matches) {
            break;
        }
    }
    best.1
}
