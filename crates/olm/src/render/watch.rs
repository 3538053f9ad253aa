//! Chooses the install mode from the namespaces to watch.

use ferry_report::{Code, Finding};

use super::{Options, names};
use crate::bundle::Bundle;
use crate::bundle::InstallMode::{self, AllNamespaces, MultiNamespace, OwnNamespace, SingleNamespace};
use crate::json::text;

pub(super) struct Scope {
    pub namespace: String,
    pub mode: InstallMode,
    /// Empty for all namespaces.
    pub watched: Vec<String>,
}

impl Scope {
    pub fn choose(bundle: &Bundle, options: &Options) -> Result<Self, Finding> {
        let namespace = options.namespace.clone();
        let supported = bundle.install_modes();
        let mut watched = options.watch.clone();
        watched.sort();
        watched.dedup();
        match &watched[..] {
            [] if !supported.contains(&AllNamespaces) && supported.contains(&OwnNamespace) => {
                watched.push(namespace.clone())
            }
            // OLM's way to say all namespaces.
            [only] if only.is_empty() => watched.clear(),
            _ => {}
        }
        if let Some(bad) = watched.iter().chain([&namespace]).find(|name| !names::is_label(name)) {
            return Err(Finding::error(Code::NamespaceInvalid, format!("`{bad}` is not a valid namespace name"))
                .hint("use at most 63 lower-case letters, digits and `-`"));
        }
        let own = watched.contains(&namespace);
        let mode = match watched.len() {
            0 => AllNamespaces,
            1 if own => OwnNamespace,
            1 => SingleNamespace,
            _ => MultiNamespace,
        };
        if let Some(lacking) = [mode].into_iter().chain(own.then_some(OwnNamespace)).find(|m| !supported.contains(m)) {
            return Err(unsupported(bundle.name(), lacking, &supported, &namespace));
        }
        let mut webhooks = bundle.csv.iter().flat_map(|csv| csv.webhooks());
        if let Some(webhook) =
            webhooks.find(|webhook| webhook["type"] == super::serving::CONVERSION && mode != AllNamespaces)
        {
            return Err(Finding::error(Code::InstallMode, format!("`{}` has to watch all namespaces", bundle.name()))
                .cause(format!(
                    "its conversion webhook `{}` serves the whole cluster",
                    text(&webhook["generateName"])
                )));
        }
        Ok(Self { namespace, mode, watched })
    }
}

fn unsupported(bundle: &str, lacking: InstallMode, supported: &[InstallMode], namespace: &str) -> Finding {
    let describe = |mode: &InstallMode| match mode {
        AllNamespaces => "all namespaces (name none to watch)".to_owned(),
        OwnNamespace => format!("its own namespace (watch `{namespace}`)"),
        SingleNamespace => format!("one namespace other than `{namespace}`"),
        MultiNamespace => "two or more namespaces".to_owned(),
    };
    if supported.is_empty() {
        return Finding::error(Code::InstallMode, format!("`{bundle}` supports no install mode"))
            .hint("set `supported: true` for an entry of the CSV's `spec.installModes`");
    }
    Finding::error(Code::InstallMode, format!("`{bundle}` does not support the install mode {lacking}"))
        .hint(format!("it can watch {}", supported.iter().map(describe).collect::<Vec<_>>().join(", or ")))
}
