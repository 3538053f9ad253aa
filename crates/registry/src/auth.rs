//! Answers a registry's challenge: Basic, or Bearer with tokens kept for each set of scopes.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_http::header::{HeaderMap, HeaderValue};
use ferry_http::{Retry, Transport, lock};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::challenge::Challenge;
use crate::credentials::{Credentials, Login, Secret, ask_helper};
use crate::token::{Service, Token, basic, bearer};
use crate::{Error, ErrorKind, Result};

/// A token has some KiB, and a large job needs one for each repository and each mount.
const MAX_GRANTS: usize = 4096;
/// What is refused this soon after it was obtained has not expired, so asking a helper again would not help.
const FRESH: Duration = Duration::from_secs(10);

/// Quay checks a password in its one worker, which is killed if it stays busy for 30 s.
const PARALLEL_LOGINS: usize = 8;
/// How many other repositories one token may cover. Proxies refuse a header over 8 KiB.
const MAX_MOUNT_SOURCES: usize = 8;

/// The rights that a request needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub repository: String,
    pub actions: &'static str,
    /// The repository that a mount reads from.
    pub also_pull: Option<String>,
}

pub(crate) const PUSH: &str = "pull,push";

/// What a credential helper said, and when.
type HelperAnswer = (Result<Option<Secret>>, Instant);

#[derive(Default)]
struct Grant {
    token: Option<Token>,
    /// A scope that the registry named in place of the usual one.
    demanded: Option<String>,
}

pub(crate) struct Authenticator {
    host: String,
    credentials: Arc<Credentials>,
    challenge: Mutex<Option<Challenge>>,
    /// Each grant has its own lock, so one request fetches a token while the others wait for it.
    grants: Mutex<HashMap<Access, Arc<tokio::sync::Mutex<Grant>>>>,
    helper_answers: tokio::sync::Mutex<HashMap<String, HelperAnswer>>,
    /// A login that the token service refused. Repeating it for every image could lock the account.
    refused: Mutex<Option<(Option<Secret>, Error, Instant)>>,
    /// For the registries that this one redirects to.
    anonymous: Mutex<HashMap<Challenge, Token>>,
    /// For each repository that will be pushed to, those that it will mount from. One token serves for all of that.
    mount_sources: Mutex<HashMap<String, BTreeSet<String>>>,
    logins: Semaphore,
}

impl Authenticator {
    pub(crate) fn new(host: &str, credentials: Arc<Credentials>) -> Self {
        let (challenge, grants, helper_answers, refused, anonymous, mount_sources) = Default::default();
        let (host, logins) = (host.to_owned(), Semaphore::new(PARALLEL_LOGINS));
        Self { host, credentials, challenge, grants, helper_answers, refused, anonymous, mount_sources, logins }
    }

    /// Both are repositories that will be pushed to.
    pub(crate) fn expect_mount(&self, repository: &str, from: &str) {
        let mut all = lock(&self.mount_sources);
        let sources = all.entry(repository.to_owned()).or_default();
        if sources.len() < MAX_MOUNT_SOURCES && sources.insert(from.to_owned()) {
            lock(&self.grants).remove(&Access { repository: repository.to_owned(), actions: PUSH, also_pull: None });
        }
    }

    /// The access whose token covers `access`.
    fn covering(&self, access: &Access) -> Access {
        let sources = lock(&self.mount_sources);
        let is_covered = |from: &&String| sources.get(&access.repository).is_some_and(|it| it.contains(*from));
        Access { also_pull: access.also_pull.as_ref().filter(|from| !is_covered(from)).cloned(), ..access.clone() }
    }

    fn scopes(&self, access: &Access) -> Vec<String> {
        let Access { repository, actions, also_pull } = self.covering(access);
        let mut scopes = vec![format!("repository:{repository}:{actions}")];
        match (also_pull, lock(&self.mount_sources).get(&repository)) {
            (Some(from), _) => scopes.push(format!("repository:{from}:pull")),
            // Quay grants nothing on a repository that does not exist yet, unless a push is asked for.
            (None, Some(sources)) if actions == PUSH => {
                scopes.extend(sources.iter().map(|from| format!("repository:{from}:{PUSH}")))
            }
            _ => {}
        }
        scopes
    }

    pub(crate) fn service(&self) -> Option<Service> {
        match &*lock(&self.challenge) {
            Some(Challenge::Bearer { service, .. }) => Some(service.clone()),
            _ => None,
        }
    }

    pub(crate) fn challenged(&self, challenge: Challenge) {
        *lock(&self.challenge) = Some(challenge);
    }

    /// The `Authorization` header for a request, if the registry wants one and there is one to give.
    pub(crate) async fn header(&self, transport: &Transport, access: &Access) -> Result<Option<HeaderValue>> {
        let challenge = lock(&self.challenge).clone();
        match challenge {
            None => Ok(None),
            Some(Challenge::Basic) => self.secret(&access.repository).await?.as_ref().and_then(basic).transpose(),
            Some(Challenge::Bearer { service, .. }) => {
                let grant = self.grant(access);
                let mut grant = grant.lock().await;
                if grant.token.as_ref().is_none_or(Token::is_due) {
                    let mut scopes = self.scopes(access);
                    let demanded = grant.demanded.iter().flat_map(|scopes| scopes.split(' '));
                    let extra: Vec<_> = demanded.filter(|scope| !scopes.iter().any(|own| own == scope)).collect();
                    scopes.extend(extra.into_iter().map(str::to_owned));
                    let secret = self.secret(&access.repository).await?;
                    if let Some(Secret::RegistryToken(token)) = secret {
                        return bearer(&token).map(Some);
                    }
                    let token = self.fetch_token(transport, &service, &scopes, secret).await;
                    grant.token = Some(token.map_err(|error| self.explain(error, &access.repository))?);
                }
                Ok(grant.token.as_ref().map(|token| token.header.clone()))
            }
        }
    }

    /// Answers the challenge of a redirect's target with a token that anyone can get. Projects give their images a
    /// host name of their own that only redirects to a public registry.
    pub(crate) async fn anonymous_header(
        &self,
        transport: &Transport,
        reply: &HeaderMap,
    ) -> Result<Option<HeaderValue>> {
        let Some(ref challenge @ Challenge::Bearer { ref service, ref scope }) = Challenge::parse(reply) else {
            return Ok(None);
        };
        if let Some(token) = lock(&self.anonymous).get(challenge).filter(|token| !token.is_due()) {
            return Ok(Some(token.header.clone()));
        }
        let scopes: Vec<_> = scope.iter().flat_map(|scopes| scopes.split(' ')).map(str::to_owned).collect();
        let token = service.fetch(transport, &scopes, None).await?;
        let (header, mut tokens) = (token.header.clone(), lock(&self.anonymous));
        tokens.retain(|_, token| !token.is_due());
        tokens.insert(challenge.clone(), token);
        Ok(Some(header))
    }

    /// Takes note of a refused login, so that the next [`Self::header`] is the best new try.
    pub(crate) async fn rejected(&self, access: &Access, sent: Option<&HeaderValue>, reply: &HeaderMap) {
        let challenge = Challenge::parse(reply);
        let grant = self.grant(access);
        let mut grant = grant.lock().await;
        grant.token.take_if(|token| Some(&token.header) == sent);
        if let Some(Challenge::Bearer { scope, .. }) = &challenge {
            grant.demanded.clone_from(scope);
        }
        if let Some(challenge) = challenge {
            self.challenged(challenge);
        }
        self.forget_helper_answers().await;
    }

    /// Adds to a refusal which login was used and what to do.
    pub(crate) fn explain(&self, error: Error, repository: &str) -> Error {
        if error.kind() != ErrorKind::Denied || error.hint().is_some() {
            return error;
        }
        let host = &self.host;
        error.with_hint(match self.credentials.find(host, repository).unwrap_or_default().last() {
            Some((origin, Login::Helper(name) | Login::AnyHostHelper(name))) => format!(
                "check that `docker-credential-{name} get`, named in {origin}, gives a login for {host} that has the \
                 rights, or run `podman login {host}`"
            ),
            Some((origin, _)) => format!(
                "check that the login for {host} from {origin} is current and has the rights, and that the repository's \
                 name is right"
            ),
            None => format!(
                "no login for {host} was found: run `podman login {host}` or pass --authfile, and check the \
                 repository's name"
            ),
        })
    }

    fn grant(&self, access: &Access) -> Arc<tokio::sync::Mutex<Grant>> {
        let access = self.covering(access);
        let mut grants = lock(&self.grants);
        if grants.len() >= MAX_GRANTS {
            grants.retain(|_, grant| Arc::strong_count(grant) > 1);
        }
        grants.entry(access).or_default().clone()
    }

    /// Cloud helpers hand out passwords that expire. Returns whether there was an old answer to forget.
    async fn forget_helper_answers(&self) -> bool {
        let mut answers = self.helper_answers.lock().await;
        let before = answers.len();
        answers.retain(|_, (_, asked)| asked.elapsed() < FRESH);
        answers.len() < before
    }

    async fn secret(&self, repository: &str) -> Result<Option<Secret>> {
        for (_, login) in self.credentials.find(&self.host, repository)? {
            let (name, may_fail) = match login {
                Login::Stored(secret) => return Ok(Some(secret)),
                Login::Helper(name) => (name, false),
                Login::AnyHostHelper(name) => (name, true),
            };
            let mut answers = self.helper_answers.lock().await;
            if !answers.contains_key(&name) {
                answers.insert(name.clone(), (ask_helper(&name, &self.host).await, Instant::now()));
            }
            match answers.get(&name).map(|(answer, _)| answer) {
                Some(Ok(Some(secret))) => return Ok(Some(secret.clone())),
                Some(Err(error)) if !may_fail => return Err(error.clone()),
                _ => {}
            }
        }
        Ok(None)
    }

    async fn fetch_token(
        &self,
        transport: &Transport,
        service: &Service,
        scopes: &[String],
        secret: Option<Secret>,
    ) -> Result<Token> {
        let _turn = if secret.is_some() { self.logins.acquire().await.ok() } else { None };
        if let Some((_, error, _)) =
            lock(&self.refused).as_ref().filter(|(s, _, at)| *s == secret && at.elapsed() < FRESH)
        {
            return Err(error.clone());
        }
        let fetched = service.fetch(transport, scopes, secret.as_ref()).await;
        let Err(error) = fetched else { return fetched };
        Err(match error.status() {
            Some(400 | 401 | 403) if self.forget_helper_answers().await => {
                error.with_retry(Retry::After(Duration::ZERO))
            }
            // A 401 that does not name the password may be about this one repository.
            Some(401) if secret.is_some() && error.cause().to_lowercase().contains("password") => {
                *lock(&self.refused) = Some((secret, error.clone(), Instant::now()));
                error
            }
            _ => error,
        })
    }
}
