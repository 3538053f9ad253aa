use std::collections::BTreeMap;
use std::io::Write;

use ferry_oci::build::{ImageBuilder, Layer};
use ferry_oci::layers::{self, LayerError, Wanted};
use ferry_oci::{Descriptor, Digest, Manifest, MemoryStore, Platform, media_type};

const WANTED: Wanted =
    Wanted { folders: &["configs"], beside: &["tmp/cache"], max_file_bytes: 1000, max_total_bytes: 1500 };

/// Names are written as they are, so that they can be hostile. One that ends in `/` is a folder.
fn tar(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(if name.ends_with('/') { tar::EntryType::Directory } else { tar::EntryType::Regular });
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn image(store: &MemoryStore, layers: &[Vec<u8>]) -> Manifest {
    let add = |image: ImageBuilder, content: &Vec<u8>| {
        let descriptor = Descriptor::of(media_type::OCI_LAYER_GZIP, content);
        image.layer(Layer { descriptor, diff_id: store.add(content.clone()) })
    };
    layers.iter().fold(ImageBuilder::new(Platform::host()), add).build().unwrap().manifest
}

fn read(store: &MemoryStore, image: &Manifest) -> Result<(BTreeMap<String, String>, Vec<Digest>), LayerError> {
    let mut files = BTreeMap::new();
    let confined = layers::walk::<LayerError>(store, image, WANTED, |file| {
        let mut text = String::new();
        file.content.read_to_string(&mut text).unwrap();
        files.insert(file.path.to_owned(), text);
        Ok(())
    })?;
    Ok((files, confined))
}

fn files(layers: &[Vec<u8>]) -> Result<Vec<String>, LayerError> {
    let store = MemoryStore::new();
    let (files, _) = read(&store, &image(&store, layers))?;
    Ok(files.into_iter().map(|(path, text)| format!("{path}={text}")).collect())
}

#[test]
fn upper_layers_replace_and_remove_in_any_compression() {
    let lower =
        tar(&[("./configs/a", "1"), ("/configs/b", "1"), ("configs/c/d", "1"), ("configs/e", "1"), ("bin/x", "")]);
    let (first, second) = lower.split_at(700);
    let upper = tar(&[("configs/a", "2"), ("configs/.wh.b", ""), ("configs/c", "2"), ("configs/e/", "")]);
    let layers =
        [[gzip(first), gzip(second)].concat(), zstd::encode_all(&upper[..], 1).unwrap(), tar(&[("configs/f", "3")])];
    assert_eq!(files(&layers).unwrap(), ["configs/a=2", "configs/c=2", "configs/f=3"]);
}

#[test]
fn a_whiteout_of_the_folder_spares_its_own_layer_and_ends_the_walk() {
    for whiteout in [".wh.configs", "configs/.wh..wh..opq", ".wh..wh..opq"] {
        let layers = [b"never opened".to_vec(), tar(&[("configs/new", "1"), (whiteout, "")])];
        assert_eq!(files(&layers).unwrap(), ["configs/new=1"], "{whiteout}");
    }
}

#[test]
fn layers_with_nothing_else_are_reported() {
    let store = MemoryStore::new();
    let layers = [tar(&[("bin/opm", ""), ("configs/a", "")]), tar(&[("tmp/", ""), ("tmp/cache/db", "")])];
    assert_eq!(read(&store, &image(&store, &layers)).unwrap().1, [Digest::of(&layers[1])]);
}

#[test]
fn a_layer_with_the_wrong_digest_fails_the_walk() {
    let store = MemoryStore::new();
    let image = image(&store, &[tar(&[("configs/a", "1")])]);
    store.insert(image.layers()[0].digest, tar(&[("configs/a", "2")]).into());
    assert!(matches!(read(&store, &image), Err(LayerError::Unreadable(..))));
}

#[test]
fn escapes_and_excess_are_refused() {
    let large = "x".repeat(1000);
    assert!(matches!(files(&[tar(&[("configs/../../etc/passwd", "")])]), Err(LayerError::BadPath(_))));
    assert!(matches!(files(&[tar(&[("configs/a", &(large.clone() + "x"))])]), Err(LayerError::FileTooLarge { .. })));
    assert!(matches!(files(&[tar(&[("configs/a", &large), ("configs/b", &large)])]), Err(LayerError::TooLarge(_))));
}

/// A layer whose one entry claims `size` bytes, and has 96 MiB of zeros.
fn zeros(path: &str, kind: tar::EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path(path).unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    [gzip(header.as_bytes()), gzip(&vec![0; 8 << 20]).repeat(12)].concat()
}

#[test]
fn decompression_bombs_are_refused() {
    for (path, size) in [("configs/a", 96 << 20), ("elsewhere", 1 << 40)] {
        assert!(matches!(files(&[zeros(path, tar::EntryType::Regular, size)]), Err(LayerError::Expands(_))), "{path}");
    }
    let long_name = zeros("elsewhere", tar::EntryType::GNULongName, 1 << 30);
    let Err(LayerError::Unreadable(_, cause)) = files(&[long_name]) else { panic!("it was not refused") };
    assert!(cause.to_string().contains("header over"), "{cause}");
}

#[test]
fn a_base_layer_may_hold_a_large_file_of_zeros() {
    let base = zeros("var/log/lastlog", tar::EntryType::Regular, 96 << 20);
    assert_eq!(files(&[base, tar(&[("configs/a", "")])]).unwrap().len(), 1);
}
