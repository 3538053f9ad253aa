//! Docker's protocol for credential helpers.

use std::{process::Stdio, time::Duration};

use serde::Deserialize;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{DOCKER_HUB, Secret, canonical_host};
use crate::{Error, Result};

/// The name under which `docker login` gives Docker Hub's login to a helper.
const DOCKER_HUB_URL: &str = "https://index.docker.io/v1/";
/// Long enough to answer a keychain's prompt.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `docker-credential-NAME get`.
pub(crate) async fn ask_helper(name: &str, host: &str) -> Result<Option<Secret>> {
    if canonical_host(host) != DOCKER_HUB {
        return run_helper(name, host).await;
    }
    match run_helper(name, DOCKER_HUB_URL).await? {
        None => run_helper(name, DOCKER_HUB).await,
        found => Ok(found),
    }
}

async fn run_helper(name: &str, server: &str) -> Result<Option<Secret>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{name}");
    let failed = |fault: &str| {
        Error::config(format!("the credential helper `{program}` {fault}"))
            .with_hint("repair it, or pass --authfile with a file that holds the login itself")
    };
    if name.contains('/') {
        return Err(failed("is not a program's name"));
    }
    let run = async {
        let mut command = Command::new(&program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A helper that answers without reading closes the pipe, and its answer still counts.
            let _ = stdin.write_all(server.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = (tokio::time::timeout(HELPER_TIMEOUT, run).await)
        .map_err(|_| failed("did not answer"))?
        .map_err(|error| failed(&format!("cannot run: {error}")))?;
    if !output.status.success() {
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if stdout.contains("credentials not found") || stderr.contains("credentials not found") {
            return Ok(None);
        }
        // Its stdout is where secrets go, so only stderr is shown.
        return Err(failed(&format!("failed ({}) {}", output.status, stderr.lines().next().unwrap_or_default())));
    }
    let answer: Answer = serde_json::from_slice(&output.stdout).map_err(|_| failed("gave no Username and Secret"))?;
    Ok(match answer.username.as_str() {
        _ if answer.secret.is_empty() => None,
        "<token>" => Some(Secret::IdentityToken(answer.secret)),
        _ => Some(Secret::Password { user: answer.username, password: answer.secret }),
    })
}
