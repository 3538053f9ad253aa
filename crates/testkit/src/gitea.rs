//! A real Gitea, whose package registry shares no code with distribution.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::registry::write_login;
use crate::{PASSWORD, Running, USER, eventually, tool};

/// It is ended on drop. [`USER`] may push below `HOST/USER`.
pub struct Gitea {
    pub host: String,
    _process: Running,
    folder: TempDir,
}

impl Gitea {
    #[must_use]
    pub fn start() -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("app.ini");
        let gitea = tool("gitea")?.arg("--config").arg(&config).arg("--work-path").arg(folder.path());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let host = format!("127.0.0.1:{port}");
        // It must contact nobody, and tests may run as root.
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://{host}/\nDISABLE_SSH = true\n\
             OFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 20000\n\
             [security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n"
        );
        fs::write(&config, settings).unwrap();
        gitea.clone().arg("migrate").succeeds();
        let user = format!("--username {USER} --password {PASSWORD} --email {USER}@example.com");
        gitea.clone().line(format!("admin user create {user} --must-change-password=false")).succeeds();
        let process = gitea.arg("web").spawn();
        eventually("Gitea to listen", || std::net::TcpStream::connect(&host));
        Some(Self { host, _process: process, folder })
    }

    pub fn auth_file(&self) -> PathBuf {
        write_login(self.folder.path().join("config.json"), &self.host, USER)
    }
}
