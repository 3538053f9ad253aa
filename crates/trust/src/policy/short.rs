//! ferry's own short form of a policy, for what `policy.json` cannot say.

use std::sync::Arc;

use ferry_report::Code;
use serde::Deserialize;

use super::loader::Loader;
use super::name::NameRule;
use super::signers::{Identity, Keyless, Matcher, Signers};
use super::{Demand, Requirement, Rules, scope};
use crate::PublicKey;
use crate::format::SIGNATURE_PREDICATE;
use crate::sigstore::Checks;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct File {
    default: Option<Action>,
    trusted_root: Option<String>,
    #[serde(default)]
    rules: Vec<Rule>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Action {
    Accept,
    Reject,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    images: Vec<String>,
    action: Option<Action>,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    identities: Vec<IdentityEntry>,
    #[serde(default)]
    attestations: Vec<Attestation>,
    signed_identity: Option<NameRule>,
    require_signature: Option<bool>,
    require_log: Option<bool>,
    require_sct: Option<bool>,
}

/// With no signers of its own, it has the rule's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Attestation {
    predicate_type: String,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    identities: Vec<IdentityEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct IdentityEntry {
    subject: Option<String>,
    subject_pattern: Option<String>,
    issuer: Option<String>,
    issuer_pattern: Option<String>,
}

impl From<Action> for Requirement {
    fn from(action: Action) -> Self {
        match action {
            Action::Accept => Self::Accept,
            Action::Reject => Self::Reject,
        }
    }
}

impl File {
    pub fn compile(self, loader: &mut Loader<'_>) -> Rules {
        if self.default.is_none() && self.rules.is_empty() {
            loader.fault("the top level", "it has neither `rules` nor `default`");
        }
        let mut rules =
            Rules { default: vec![self.default.unwrap_or(Action::Reject).into()], scopes: Default::default() };
        for (index, rule) in self.rules.iter().enumerate() {
            let place = format!("rule {}", index + 1);
            let requirements: Arc<[_]> =
                RuleReader { rule, place: &place, root: self.trusted_root.as_deref(), loader }.requirements().into();
            if rule.images.is_empty() {
                loader.fault(&place, "`images` is empty");
            }
            for written in &rule.images {
                let scope = if written == "*" { scope::EVERYTHING } else { written };
                if let Err(advice) = scope::validate(scope) {
                    loader.fault(&place, format!("`{written}` can match no image: {advice}"));
                } else if rules.scopes.insert(scope.to_owned(), Arc::clone(&requirements)).is_some() {
                    loader
                        .fault(&place, format!("`{written}` is listed twice, and only one rule can apply to an image"));
                }
            }
        }
        if self.trusted_root.is_some() && (loader.document.trusted_root.is_some() || !loader.used_trusted_root()) {
            let hint = "it serves rules with `identities` or `requireLog`, unless --trusted-root is given";
            loader.warn(Code::PolicyUnused, "`trustedRoot` is not used".to_owned(), hint);
        }
        rules
    }
}

struct RuleReader<'a, 'l> {
    rule: &'a Rule,
    place: &'a str,
    root: Option<&'a str>,
    loader: &'a mut Loader<'l>,
}

impl RuleReader<'_, '_> {
    fn requirements(mut self) -> Vec<Requirement> {
        let rule = self.rule;
        if let Some(contradiction) = rule.contradiction() {
            self.loader.fault(self.place, contradiction);
        }
        if let Some(action) = rule.action {
            return vec![action.into()];
        }
        let signers = self.signers(&rule.keys, &rule.identities);
        let mut demands = Vec::new();
        if rule.require_signature != Some(false) {
            let name = rule.signed_identity.clone().unwrap_or(NameRule::MatchRepository {});
            self.loader.or_fault(self.place, name.validate());
            let predicate_type = SIGNATURE_PREDICATE.to_owned();
            demands.push(Demand { predicate_type, signers: signers.clone(), name: name.binding() });
        }
        for attestation in &rule.attestations {
            let predicate_type = attestation.predicate_type.clone();
            if !predicate_type.contains(':') {
                let cause = format!(
                    "`{predicate_type}` is not a predicate type; give its URI, such as https://slsa.dev/provenance/v1"
                );
                self.loader.fault(self.place, cause);
            }
            let signers = match attestation.has_signers() {
                true => self.signers(&attestation.keys, &attestation.identities),
                false => signers.clone(),
            };
            demands.push(Demand { predicate_type, signers, name: None });
        }
        demands.into_iter().map(|demand| Requirement::Signed(Box::new(demand))).collect()
    }

    /// What cannot be read is left out, which is safe because its fault fails the whole policy.
    fn signers(&mut self, keys: &[String], identities: &[IdentityEntry]) -> Signers {
        let mut signers = Signers::default();
        for key in keys {
            let read = match key.contains("-----BEGIN") {
                true => {
                    PublicKey::parse_all(key).map_err(|cause| format!("cannot use a key that is written out: {cause}"))
                }
                false => self.loader.key_file(key),
            };
            signers.keys.extend(self.loader.or_fault(self.place, read).into_iter().flatten());
        }
        if !keys.is_empty() && self.rule.require_log == Some(true) {
            signers.key_log = self.loader.trusted_root(self.root);
        }
        if !identities.is_empty() {
            let identities =
                identities.iter().filter_map(|entry| self.loader.or_fault(self.place, entry.compile())).collect();
            let checks = Checks {
                signature_log: self.rule.require_log.unwrap_or(true),
                certificate_log: self.rule.require_sct.unwrap_or(true),
            };
            signers.keyless = self.loader.trusted_root(self.root).map(|root| Keyless { identities, root, checks });
        }
        signers
    }
}

impl Rule {
    /// A field that is missing, or one that would have no effect.
    fn contradiction(&self) -> Option<&'static str> {
        let has_signers = !self.keys.is_empty() || !self.identities.is_empty();
        let has_settings = [self.require_signature, self.require_log, self.require_sct].iter().any(Option::is_some);
        if self.action.is_some() {
            let has_more =
                has_signers || has_settings || !self.attestations.is_empty() || self.signed_identity.is_some();
            return has_more.then_some("`action` decides alone, so the rule can have nothing else but `images`");
        }
        let wants_signature = self.require_signature != Some(false);
        let uses_signers = wants_signature || !self.attestations.iter().all(Attestation::has_signers);
        let is_keyless =
            !self.identities.is_empty() || self.attestations.iter().any(|entry| !entry.identities.is_empty());
        if !wants_signature && self.attestations.is_empty() {
            Some("it requires neither a signature nor an attestation; to accept its images, write `action: accept`")
        } else if uses_signers && !has_signers {
            Some("it needs `keys`, `identities` or an `action`")
        } else if has_signers && !uses_signers {
            Some(
                "its `keys` and `identities` are not used, because no signature is required and each attestation has its own",
            )
        } else if !wants_signature && self.signed_identity.is_some() {
            Some("`signedIdentity` is not used, because no signature is required")
        } else if self.require_sct.is_some() && !is_keyless {
            Some("`requireSct` is not used, because only `identities` have certificates")
        } else {
            None
        }
    }
}

impl Attestation {
    fn has_signers(&self) -> bool {
        !self.keys.is_empty() || !self.identities.is_empty()
    }
}

impl IdentityEntry {
    fn compile(&self) -> Result<Identity, String> {
        let matcher = |field: &str, exact: &Option<String>, pattern: &Option<String>| match (exact, pattern) {
            (Some(exact), None) => Ok(Matcher::Exact(exact.clone())),
            (None, Some(pattern)) => Matcher::pattern(pattern)
                .map_err(|error| format!("`{field}Pattern` is not a regular expression: {error}")),
            _ => Err(format!("an identity needs exactly one of `{field}` and `{field}Pattern`")),
        };
        Ok(Identity {
            subject: matcher("subject", &self.subject, &self.subject_pattern)?,
            issuer: matcher("issuer", &self.issuer, &self.issuer_pattern)?,
            must_be_email: false,
        })
    }
}
