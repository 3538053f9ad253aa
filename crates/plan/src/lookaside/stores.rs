//! Which store holds an image's signatures: containers-registries.d(5).

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use ferry_http::Url;
use ferry_oci::{Digest, Reference};
use ferry_report::{Exit, Failure, OrFail, read_text};
use serde::Deserialize;

use super::podman_paths;

/// The scope that `default-docker` stands for.
const EVERYTHING: &str = "";

#[derive(Default)]
pub struct Stores {
    by_scope: HashMap<String, Url>,
    /// Where podman keeps the signatures that it makes.
    built_in: Option<Url>,
}

/// The files are podman's, and have fields for writing that do not concern ferry.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    default_docker: Option<Section>,
    docker: Option<BTreeMap<String, Option<Section>>>,
}

#[derive(Deserialize)]
struct Section {
    lookaside: Option<String>,
    /// The older name.
    sigstore: Option<String>,
}

impl Stores {
    pub fn load(given: Option<&Path>) -> Result<Self, Failure> {
        let built_in = match rustix::process::geteuid().is_root() {
            true => PathBuf::from("/var/lib/containers/sigstore"),
            false => std::env::home_dir().unwrap_or_default().join(".local/share/containers/sigstore"),
        };
        let built_in = Url::from_file_path(&built_in).ok().filter(|_| built_in.is_dir());
        let folders = given.map_or_else(|| podman_paths("registries.d"), |given| vec![given.to_owned()]);
        Ok(Self { built_in, ..Self::of_folders(&folders)? })
    }

    /// An earlier folder hides a later one's file of the same name, and its store for the same scope.
    fn of_folders(folders: &[PathBuf]) -> Result<Self, Failure> {
        let (mut stores, mut names) = (Self::default(), HashSet::new());
        for folder in folders {
            let entries =
                std::fs::read_dir(folder).or_fail(Exit::Usage, format!("cannot read `{}`", folder.display()))?;
            let entries = entries.flatten().filter(|entry| names.insert(entry.file_name()));
            let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
            paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
            paths.sort();
            let earlier = std::mem::take(&mut stores.by_scope);
            for path in paths {
                let what = format!("cannot use `{}`", path.display());
                let text = read_text(&path).or_fail(Exit::Usage, &what)?;
                stores.add(&text).map_err(|cause| Failure::message(Exit::Usage, format!("{what}: {cause}")))?;
            }
            stores.by_scope.extend(earlier);
        }
        Ok(stores)
    }

    fn add(&mut self, text: &str) -> Result<(), String> {
        // A snippet of the file could show a password in an address.
        let options = serde_saphyr::options! { with_snippet: false };
        let file: Option<File> = serde_saphyr::from_str_with_options(text, options).map_err(|it| it.to_string())?;
        let File { default_docker, docker } = file.unwrap_or_default();
        for (scope, section) in docker.into_iter().flatten().chain([(EVERYTHING.to_owned(), default_docker)]) {
            let mut addresses = section.into_iter().flat_map(|section| [section.lookaside, section.sigstore]).flatten();
            let Some(address) = addresses.find(|address| !address.is_empty()) else { continue };
            let name = if scope == EVERYTHING { "default-docker" } else { &scope }.to_owned();
            let url = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "https" | "http" | "file"));
            let url = url.ok_or(format!("the `lookaside` of `{name}` must start with https://, http:// or file://"))?;
            if self.by_scope.insert(scope, url).is_some() {
                return Err(format!("another file names a store for `{name}` too; keep one of them"));
            }
        }
        Ok(())
    }

    pub fn of(&self, image: &Reference, digest: Digest) -> Option<&Url> {
        let scopes = ferry_trust::covering_scopes(image, digest);
        scopes.iter().find_map(|scope| self.by_scope.get(scope)).or(self.built_in.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_scope_with_a_store_wins() {
        let mut stores = Stores::default();
        for file in [
            "# nothing yet\n",
            "default-docker:\n#  lookaside: file:///var/lib/containers/sigstore\n",
            "default-docker: {lookaside: 'https://all.example', lookaside-staging: 'file:///x'}",
            "docker:\n  r.example:\n    lookaside: ''\n    sigstore: https://old.example\n  r.example/b:\n    use-sigstore-attachments: true",
            "docker: {r.example/a: {lookaside: 'https://a.example'}}",
        ] {
            stores.add(file).unwrap();
        }
        let host = |name: &str| stores.of(&name.parse().unwrap(), Digest::of(b"")).unwrap().host_str().unwrap();
        let hosts = ["r.example/a/app", "r.example/b/app", "quay.io/a/app"].map(host);
        assert_eq!(hosts, ["a.example", "old.example", "all.example"]);
        assert!(stores.add("docker: {r.example: {lookaside: 'https://x.example'}}").unwrap_err().contains("too"));
        assert!(stores.add("docker: {q.example: {lookaside: /srv}}").unwrap_err().contains("must start with"));
    }

    #[test]
    fn the_administrators_folder_comes_before_the_systems() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["etc", "usr"].map(|name| root.path().join(name));
        folders.iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
        for (file, scope) in [("etc/a", "a"), ("usr/other", "a"), ("usr/a", "hidden"), ("usr/b", "b")] {
            let text = format!("docker: {{{scope}.example: {{lookaside: 'file:///{file}'}}}}");
            std::fs::write(root.path().join(format!("{file}.yaml")), text).unwrap();
        }
        let stores = Stores::of_folders(&folders).unwrap();
        let store = |host| stores.of(&format!("{host}.example/app").parse().unwrap(), Digest::of(b"")).map(Url::path);
        assert_eq!(["a", "b", "hidden"].map(store), [Some("/etc/a"), Some("/usr/b"), None]);
    }
}
