//! Asks the API server what a service account may do, and lists all that it lacks.

use std::collections::BTreeSet;

use ferry_report::count;
use serde_json::{Value, json};

use super::needs::Need;
use crate::api::{ExtensionSpec, ObjectId, Problem, Reason};
use crate::cluster::{Cluster, Error};
use crate::sync::each;
use ferry_olm::rights::{self, Right, RightSet};

/// A review of rules has to name a namespace. No namespace can have this name, so only cluster-wide rules count.
const NO_NAMESPACE: &str = "ferry.cluster-wide";
/// Well within what a status keeps of one message.
const MESSAGE_LENGTH: usize = 3000;
const REVIEWS: &str = "authorization.k8s.io/v1";

/// Whose rights an Extension's objects are written with.
pub struct Account {
    /// Writes as the account, or as the installer if there is none.
    pub writer: Cluster,
    id: Option<ObjectId>,
}

impl Account {
    pub fn of(cluster: &Cluster, spec: &ExtensionSpec) -> Self {
        match &spec.service_account {
            Some(name) => Self {
                writer: cluster.acting_as(&spec.namespace, name),
                id: Some(ObjectId::new("v1", "ServiceAccount", Some(&spec.namespace), name)),
            },
            None => Self { writer: cluster.clone(), id: None },
        }
    }

    pub fn is_limited(&self) -> bool {
        self.id.is_some()
    }

    /// The API server lets the installer act as an account that does not exist, so this has to be asked.
    pub async fn absence(&self, extension: &str) -> Result<Option<Problem>, Error> {
        let Some(id) = &self.id else { return Ok(None) };
        let message = format!("it does not exist. {} creates it with the rights that it needs.", remedy(extension));
        let is_absent = self.writer.metadata(id).await?.is_none();
        Ok(is_absent.then(|| Problem::new(Reason::ServiceAccountMissing, message).on(id)))
    }

    /// Every rule that the account lacks for `needs`.
    pub async fn lacks(&self, extension: &str, needs: &[Need]) -> Result<Vec<Problem>, Error> {
        let Some(id) = &self.id else { return Ok(Vec::new()) };
        let rules = rights::rules(self.missing(needs).await?);
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        let number = count(rules.len(), "RBAC rule");
        let mut messages =
            vec![format!("it lacks {number}, listed in status.problems. {} grants all.", remedy(extension))];
        for scope in rules.chunk_by(|a, b| a.namespace == b.namespace) {
            let place =
                scope[0].namespace.as_ref().map_or("cluster-wide".to_owned(), |it| format!("in namespace {it}"));
            let mut lines = scope.iter().map(ToString::to_string).peekable();
            while let Some(first) = lines.next() {
                let mut message = format!("it lacks, {place}: {first}");
                while let Some(line) = lines.next_if(|line| message.len() + line.len() < MESSAGE_LENGTH) {
                    message = format!("{message}; {line}");
                }
                messages.push(message + ".");
            }
        }
        Ok(messages.into_iter().map(|message| Problem::new(Reason::Forbidden, message).on(id)).collect())
    }

    async fn missing(&self, needs: &[Need]) -> Result<BTreeSet<Right>, Error> {
        let wanted = needs.iter().flat_map(|need| &need.least);
        let scopes: BTreeSet<_> = wanted.map(|right| right.namespace.as_deref()).chain([None]).collect();
        let answers = each(scopes.iter().map(|scope| self.rules_in(*scope)).collect()).await;
        let (mut held, mut is_incomplete) = (RightSet::default(), false);
        for (scope, status) in scopes.into_iter().zip(answers) {
            let status = status?;
            held.add(Right::all_of(&status["resourceRules"], scope));
            held.add(Right::all_of(&status["nonResourceRules"], None).into_iter().filter(|_| scope.is_none()));
            is_incomplete |= status["incomplete"] == true;
        }
        let mut missing = unmet(needs, &held);
        // An authorizer other than RBAC cannot list what it allows, and has to be asked right by right. It has no say
        // in what a role may grant, but the dry run tells that.
        if is_incomplete {
            let asked = Vec::from_iter(missing.iter().filter(|right| right.name.is_some()).cloned());
            for (right, answer) in asked.iter().zip(each(asked.iter().map(|it| self.may(it)).collect()).await) {
                if answer? {
                    missing.remove(right);
                }
            }
        }
        Ok(missing)
    }

    async fn rules_in(&self, namespace: Option<&str>) -> Result<Value, Error> {
        let spec = json!({"namespace": namespace.unwrap_or(NO_NAMESPACE)});
        let review = json!({"apiVersion": REVIEWS, "kind": "SelfSubjectRulesReview", "spec": spec});
        Ok(self.writer.review(&review).await?["status"].take())
    }

    async fn may(&self, right: &Right) -> Result<bool, Error> {
        let Right { namespace, group, resource, name, verb } = right;
        let what = json!({"namespace": namespace, "group": group, "resource": resource, "name": name, "verb": verb});
        let review =
            json!({"apiVersion": REVIEWS, "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": what}});
        Ok(self.writer.review(&review).await?["status"]["allowed"] == true)
    }
}

fn unmet(needs: &[Need], held: &RightSet) -> BTreeSet<Right> {
    let open = needs.iter().filter(|need| !need.or.as_ref().is_some_and(|all| all.iter().all(|it| held.has(it))));
    open.flat_map(|need| &need.least).filter(|right| !held.has(right)).cloned().collect()
}

fn remedy(extension: &str) -> String {
    format!("`ferry-installer permissions {extension} | kubectl apply -f -`")
}
