//! containers-policy.json(5), the policy of podman, skopeo and CRI-O.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferry_openpgp::Keyring;
use ferry_report::{Code, decode_text, nearest, some_of};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::loader::Loader;
use super::name::NameRule;
use super::signers::{Identity, Keyless, Matcher, Signers};
use super::syntax::UniqueMap;
use super::{Demand, Requirement, Rules, scope};
use crate::format::SIGNATURE_PREDICATE;
use crate::sigstore::Checks;
use crate::{PublicKey, TrustedRoot, armor};

const REGISTRY_TRANSPORT: &str = "docker";
const SIGSTORE_SIGNED: &str = "sigstoreSigned";
const SIGNED_BY: &str = "signedBy";
const TYPES: [&str; 5] = ["insecureAcceptAnything", "reject", SIGSTORE_SIGNED, SIGNED_BY, "signedBaseLayer"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    default: Vec<RequirementJson>,
    #[serde(default)]
    transports: UniqueMap<UniqueMap<Vec<RequirementJson>>>,
}

/// The fields of every type of requirement. One struct, unlike a tagged enum, lets errors keep their line.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RequirementJson {
    #[serde(rename = "type")]
    kind: String,
    key_path: Option<String>,
    key_paths: Option<Vec<String>>,
    key_data: Option<String>,
    key_datas: Option<Vec<String>>,
    fulcio: Option<Fulcio>,
    rekor_public_key_path: Option<String>,
    rekor_public_key_paths: Option<Vec<String>>,
    rekor_public_key_data: Option<String>,
    rekor_public_key_datas: Option<Vec<String>>,
    signed_identity: Option<NameRule>,
    pki: Option<IgnoredAny>,
    key_type: Option<String>,
    base_layer_identity: Option<IgnoredAny>,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Fulcio {
    ca_path: Option<String>,
    ca_data: Option<String>,
    oidc_issuer: String,
    subject_email: String,
}

/// Why a `sigstoreSigned` requirement cannot be used.
enum Flaw {
    Invalid(String),
    /// podman reads keys only when an image needs them, so a stock policy may name files that a machine lacks.
    NoFile(String),
}

impl<T: Into<String>> From<T> for Flaw {
    fn from(cause: T) -> Self {
        Self::Invalid(cause.into())
    }
}

impl File {
    pub fn compile(mut self, loader: &mut Loader<'_>) -> Rules {
        let mut rules = Rules { default: requirements("`default`", self.default, loader), scopes: Default::default() };
        for (scope, entries) in self.transports.0.remove(REGISTRY_TRANSPORT).unwrap_or_default().0 {
            // podman accepts such a scope, so the file stays usable.
            if let Err(advice) = scope::validate(&scope) {
                loader.warn(Code::PolicyUnused, format!("the scope `{scope}` can match no image"), advice);
            }
            let requirements = requirements(&format!("the scope `{scope}`"), entries, loader);
            rules.scopes.insert(scope, requirements.into());
        }
        if !self.transports.0.is_empty() {
            let others = some_of(self.transports.0.keys().map(|name| format!("`{name}`")), 10);
            let hint = format!("images come from registries, so only `{REGISTRY_TRANSPORT}` and `default` apply");
            loader.warn(Code::PolicyUnused, format!("the rules for the transport {others} are not used"), hint);
        }
        refuse_if_useless(&rules, loader);
        rules
    }
}

/// A missing key that leaves no image a way to pass is a mistyped path, and no run need start to show it.
fn refuse_if_useless(rules: &Rules, loader: &mut Loader<'_>) {
    let lists = || rules.scopes.values().map(|list| &list[..]).chain([&rules.default[..]]);
    if lists().any(|list| list.iter().all(Requirement::can_be_met)) {
        return;
    }
    let causes = lists().flatten().filter_map(|requirement| match requirement {
        Requirement::KeysMissing { kind: SIGSTORE_SIGNED, cause } => Some(cause),
        _ => None,
    });
    BTreeSet::from_iter(causes).into_iter().for_each(|cause| loader.fault("a `sigstoreSigned` rule", cause));
}

fn requirements(place: &str, entries: Vec<RequirementJson>, loader: &mut Loader<'_>) -> Vec<Requirement> {
    if entries.is_empty() {
        loader.fault(place, "its list of requirements is empty; give `insecureAcceptAnything` or `reject`");
    }
    let mut compile = |entry: RequirementJson| {
        let requirement = entry.compile(loader);
        if let Ok(Requirement::Unsupported(name)) = &requirement {
            let message = format!("{place} asks for `{name}`, which ferry cannot evaluate, so its images are refused");
            let hint = match nearest(name, TYPES).filter(|known| known != name) {
                Some(known) => format!("did you mean `{known}`?"),
                None => "ferry checks `signedBy`, and `sigstoreSigned` with keys or `fulcio`".to_owned(),
            };
            loader.warn(Code::PolicyUnsupported, message, hint);
        }
        if let Ok(Requirement::KeysMissing { kind, cause }) = &requirement {
            let message = format!("{place} asks for `{kind}` with keys that are not here, so its images are refused");
            loader.warn(Code::PolicyUnsupported, message, cause);
        }
        loader.or_fault(place, requirement).unwrap_or(Requirement::Reject)
    };
    entries.into_iter().map(&mut compile).collect()
}

impl RequirementJson {
    fn compile(self, loader: &mut Loader<'_>) -> Result<Requirement, String> {
        let alone = |requirement| match self == (Self { kind: self.kind.clone(), ..Self::default() }) {
            true => Ok(requirement),
            false => Err(format!("`{}` takes no other field", self.kind)),
        };
        match self.kind.as_str() {
            "insecureAcceptAnything" => alone(Requirement::Accept),
            "reject" => alone(Requirement::Reject),
            SIGSTORE_SIGNED if self.pki.is_some() => Ok(Requirement::Unsupported("pki".to_owned())),
            SIGSTORE_SIGNED => match self.sigstore_signed(loader) {
                Ok(demand) => Ok(Requirement::Signed(Box::new(demand))),
                Err(Flaw::NoFile(cause)) => Ok(Requirement::KeysMissing { kind: SIGSTORE_SIGNED, cause }),
                Err(Flaw::Invalid(cause)) => Err(cause),
            },
            SIGNED_BY => self.signed_by(loader),
            _ => Ok(Requirement::Unsupported(self.kind)),
        }
    }

    fn signed_by(self, loader: &mut Loader<'_>) -> Result<Requirement, String> {
        let Self { kind, key_type, key_path, key_paths, key_data, signed_identity, .. } = self.clone();
        if self != (Self { kind, key_type, key_path, key_paths, key_data, signed_identity, ..Self::default() }) {
            return Err("`signedBy` takes only `keyType`, `keyPath`, `keyPaths`, `keyData` and `signedIdentity`".into());
        }
        match self.key_type.as_deref() {
            Some("GPGKeys") => {}
            Some(other) => return Ok(Requirement::Unsupported(format!("keyType: {other}"))),
            None => return Err(r#"`signedBy` needs "keyType": "GPGKeys""#.to_owned()),
        }
        let name = self.signed_identity.unwrap_or(NameRule::MatchRepoDigestOrExact {});
        name.validate()?;
        let read = match (one(self.key_path), self.key_paths, self.key_data) {
            (Some(paths), None, None) | (None, Some(paths), None) if !paths.is_empty() => {
                paths.iter().try_fold(Keyring::default(), |mut keys, path| {
                    keys.extend(loader.keyring_file(path)?);
                    Ok(keys)
                })
            }
            (None, None, Some(data)) => {
                let bytes = from_base64(&data).ok_or("`keyData` must be a whole key file in base64".to_owned());
                bytes.and_then(|it| Keyring::parse(&it).map_err(|cause| format!("cannot use `keyData`: {cause}")))
            }
            _ => return Err("give exactly one of `keyPath`, `keyPaths` and `keyData`".to_owned()),
        };
        Ok(match read {
            Ok(keys) => Requirement::SignedBy { keys, name: name.binding() },
            Err(cause) => Requirement::KeysMissing { kind: SIGNED_BY, cause },
        })
    }

    fn sigstore_signed(self, loader: &mut Loader<'_>) -> Result<Demand, Flaw> {
        if self.key_type.is_some() || self.base_layer_identity.is_some() {
            return Err("`sigstoreSigned` takes neither `keyType` nor `baseLayerIdentity`".into());
        }
        let name = self.signed_identity.unwrap_or(NameRule::MatchRepoDigestOrExact {});
        name.validate()?;
        let keys =
            read_keys("key", [one(self.key_path), self.key_paths], [one(self.key_data), self.key_datas], loader)?;
        let log_keys = read_keys(
            "rekorPublicKey",
            [one(self.rekor_public_key_path), self.rekor_public_key_paths],
            [one(self.rekor_public_key_data), self.rekor_public_key_datas],
            loader,
        )?;
        let signers = match (keys, self.fulcio, log_keys) {
            (Some(keys), None, log_keys) => {
                let key_log = log_keys.map(|log_keys| root(&[], &log_keys)).transpose()?;
                Signers { keys, key_log, keyless: None }
            }
            (None, Some(fulcio), Some(log_keys)) => {
                Signers { keyless: Some(fulcio.compile(&log_keys, loader)?), ..Signers::default() }
            }
            (None, Some(_), None) => {
                return Err("`fulcio` needs `rekorPublicKeyPath` or `rekorPublicKeyData`".into());
            }
            _ => return Err("give exactly one of `keyPath`, `keyPaths`, `keyData`, `keyDatas` and `fulcio`".into()),
        };
        Ok(Demand { predicate_type: SIGNATURE_PREDICATE.to_owned(), signers, name: name.binding() })
    }
}

impl Fulcio {
    fn compile(self, log_keys: &[PublicKey], loader: &mut Loader<'_>) -> Result<Keyless, Flaw> {
        let pem = match (self.ca_path, self.ca_data) {
            (Some(path), None) => {
                require_file(&path, loader)?;
                loader.read(&path)?
            }
            (None, Some(data)) => decode("caData", &data)?,
            _ => return Err("`fulcio` takes exactly one of `caPath` and `caData`".into()),
        };
        let authorities =
            armor::only(armor::CERTIFICATE, &pem).map_err(|cause| format!("cannot use the CA of `fulcio`: {cause}"))?;
        let identity = Identity {
            subject: Matcher::Exact(self.subject_email),
            issuer: Matcher::Exact(self.oidc_issuer),
            must_be_email: true,
        };
        // The format has no place for a certificate log's key, so podman does not check that log either.
        let checks = Checks { signature_log: true, certificate_log: false };
        Ok(Keyless { identities: vec![identity], root: root(&authorities, log_keys)?, checks })
    }
}

fn root(authorities: &[Vec<u8>], log_keys: &[PublicKey]) -> Result<Arc<TrustedRoot>, String> {
    TrustedRoot::assemble(authorities, log_keys.iter().map(|key| &key.0)).map(Arc::new)
}

fn require_file(path: &str, loader: &Loader<'_>) -> Result<(), Flaw> {
    loader.absence(path).map_or(Ok(()), |cause| Err(Flaw::NoFile(cause)))
}

fn one(value: Option<String>) -> Option<Vec<String>> {
    value.map(|value| vec![value])
}

/// The keys of whichever one of `STEMPath`, `STEMPaths`, `STEMData` and `STEMDatas` is given.
fn read_keys(
    stem: &str,
    paths: [Option<Vec<String>>; 2],
    data: [Option<Vec<String>>; 2],
    loader: &mut Loader<'_>,
) -> Result<Option<Vec<PublicKey>>, Flaw> {
    match paths.iter().chain(&data).flatten().collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [list] if list.is_empty() => return Err(format!("the list in `{stem}Paths` or `{stem}Datas` is empty").into()),
        [_] => {}
        _ => return Err(format!("give only one of `{stem}Path`, `{stem}Paths`, `{stem}Data` and `{stem}Datas`").into()),
    }
    let mut keys = Vec::new();
    for path in paths.iter().flatten().flatten() {
        require_file(path, loader)?;
        keys.extend(loader.key_file(path)?);
    }
    let field = format!("{stem}Data");
    for encoded in data.iter().flatten().flatten() {
        keys.extend(
            PublicKey::parse_all(&decode(&field, encoded)?)
                .map_err(|cause| format!("cannot use `{field}`: {cause}"))?,
        );
    }
    Ok(Some(keys))
}

/// `base64` wraps its lines unless it is told not to.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

fn decode(field: &str, base64: &str) -> Result<String, String> {
    let text = from_base64(base64).and_then(|bytes| decode_text(&bytes).ok());
    text.ok_or_else(|| format!("`{field}` must be a whole PEM file in base64"))
}
