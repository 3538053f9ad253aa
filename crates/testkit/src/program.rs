//! Running programs as a user with no configuration would, and asserting on what they did.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::eventually;
use crate::tool::{build_folder, search_path};

/// The built `ferry`.
pub fn ferry() -> Program {
    binary("ferry")
}

/// A binary of this workspace, from `FERRY_BIN` or else the build. Cargo rebuilds only the tested package's own;
/// scripts/test builds all.
pub fn binary(name: &str) -> Program {
    let path = std::env::var_os("FERRY_BIN").map_or_else(build_folder, PathBuf::from).join(name);
    assert!(path.is_file(), "{} is not built; run `cargo build --workspace`, or scripts/test", path.display());
    Program::new(path)
}

/// A command to run. It inherits no variable but `PATH`, so no proxy and no credentials. Its `HOME` is empty and new,
/// and is also its working folder unless [`Program::dir`] names one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program {
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: Option<PathBuf>,
    stdin: Vec<u8>,
}

impl Program {
    pub fn new(path: impl AsRef<OsStr>) -> Self {
        Self { words: vec![path.as_ref().into()], env: Vec::new(), dir: None, stdin: Vec::new() }
    }

    /// The executable.
    pub fn path(&self) -> &Path {
        Path::new(&self.words[0])
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Adds arguments that are separated by spaces. There is no quoting.
    pub fn line(self, line: impl AsRef<str>) -> Self {
        self.args(line.as_ref().split_whitespace())
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.dir = Some(dir.as_ref().into());
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// Runs this through a launcher that takes a command as its last arguments, such as `prlimit --as=N`.
    pub fn through(mut self, launcher: Program) -> Self {
        self.words.splice(0..0, launcher.words);
        self.env.splice(0..0, launcher.env);
        self
    }

    /// Starts it in the background.
    pub fn spawn(&self) -> Running {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name| scratch.path().join(name);
        fs::create_dir(at("home")).unwrap();
        fs::write(at("stdin"), &self.stdin).unwrap();
        let command = self.words.join(OsStr::new(" ")).to_string_lossy().into_owned();
        let child = Command::new(self.path())
            .args(&self.words[1..])
            .env_clear()
            .env("PATH", search_path())
            .env("HOME", at("home"))
            .envs(self.env.iter().cloned())
            .current_dir(self.dir.clone().unwrap_or_else(|| at("home")))
            .stdin(File::open(at("stdin")).unwrap())
            .stdout(File::create(at("stdout")).unwrap())
            .stderr(File::create(at("stderr")).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start `{command}`: {error}"));
        Running { child, command, scratch }
    }

    /// Runs it to its end, whatever its exit code.
    pub fn run(&self) -> Output {
        self.spawn().wait()
    }

    /// Runs it and asserts its exit code.
    #[track_caller]
    pub fn exits(&self, code: i32) -> Output {
        self.run().exited(code)
    }

    /// Runs it and asserts exit code 0.
    #[track_caller]
    pub fn succeeds(&self) -> Output {
        self.exits(0)
    }
}

/// A program in the background, killed on drop. If the test is failing, the end of its output is shown.
pub struct Running {
    child: Child,
    command: String,
    scratch: TempDir,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// What it has written so far.
    pub fn output(&self) -> Output {
        let read = |name| String::from_utf8_lossy(&fs::read(self.scratch.path().join(name)).unwrap()).into_owned();
        Output { command: self.command.clone(), code: None, stdout: read("stdout"), stderr: read("stderr") }
    }

    /// Waits for a line with `text` on stdout or stderr, and returns that line.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        eventually(&format!("`{}` to say {text:?}", self.command), || {
            let (ended, output) = (self.has_ended(), self.output());
            let mut lines = output.stdout.split_inclusive('\n').chain(output.stderr.split_inclusive('\n'));
            let line = lines.find(|line| line.contains(text) && (ended || line.ends_with('\n')));
            assert!(line.is_some() || !ended, "it ended without saying {text:?}");
            line.map(|line| line.trim_end().to_owned()).ok_or("it has not")
        })
    }

    /// Sends a signal by name, such as `INT` for Ctrl-C.
    pub fn signal(&self, name: &str) {
        Program::new("sh").arg("-c").arg(format!("kill -s {name} {}", self.id())).succeeds();
    }

    /// Waits for its end.
    pub fn wait(mut self) -> Output {
        let code = self.child.wait().unwrap().code();
        Output { code, ..self.output() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let Output { stdout, stderr, .. } = self.output();
            eprintln!("--- last output of `{}`", self.command);
            for text in [stdout, stderr] {
                text.lines().skip(text.lines().count().saturating_sub(20)).for_each(|line| eprintln!("{line:.300}"));
            }
        }
    }
}

/// What a program did. Each assertion shows all of it on failure.
#[derive(Clone, Debug)]
pub struct Output {
    command: String,
    /// `None` while it runs, or if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code}\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{self}");
        self
    }

    /// Asserts that `text` is on stdout or stderr.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?}\n{self}");
        self
    }

    /// Asserts that `text` is on neither stdout nor stderr.
    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "did not expect {text:?}\n{self}");
        self
    }

    /// Stdout as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("stdout is not JSON: {error}\n{self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.code.map_or("none".into(), |code| code.to_string());
        write!(f, "$ {}\nexit code: {code}\n--- stdout\n{}--- stderr\n{}", self.command, self.stdout, self.stderr)
    }
}
