//! What a newcomer meets first: `ferry init`, help, completions, colour and pipes.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use ferry_testkit::{Auth, Bundle, Catalog, Program, Registry, RegistryOptions, binary, ferry, repository_path, tool};
use serde_json::json;

use crate::bastion::Bastion;
use crate::publisher::bundle_names;

pub const PROGRAMS: [&str; 3] = ["ferry", "ferry-verify", "ferry-installer"];

/// Every command of every program, such as `ferry catalog list`, with its help.
fn commands() -> Vec<(String, String)> {
    let (mut found, mut pending) = (Vec::new(), PROGRAMS.map(str::to_owned).to_vec());
    while let Some(command) = pending.pop() {
        let (program, words) = command.split_once(' ').unwrap_or((&command, ""));
        let help = binary(program).line(words).arg("--help").env("COLUMNS", "1000").succeeds().stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
        pending.extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        found.push((command, help));
    }
    found
}

#[test]
fn each_help_has_an_example_that_parses() {
    let commands = commands();
    assert!(commands.iter().any(|(command, _)| command == "ferry catalog list"));
    // Stands for each program: clap refuses an unknown command, flag or value before it comes to --help.
    let stand_ins = PROGRAMS.map(|name| format!("{name}() {{ '{}' \"$@\" --help; }}; ", binary(name).path().display()));
    let mut faults = Vec::new();
    for (command, help) in commands {
        let lines = help.lines().skip_while(|line| !line.starts_with("Example")).skip(1).collect::<Vec<_>>().join("\n");
        // Help is wrapped at 100 columns unless a terminal says otherwise, and a wrapped command cannot be pasted.
        let too_long = lines.lines().filter(|line| line.starts_with("  ferry") && line.len() > 100);
        faults.extend(too_long.map(|line| format!("too long: {line}")));
        let lines = lines.replace("\\\n", "");
        let examples: Vec<_> = lines.lines().flat_map(|line| line.split(" | ")).map(str::trim).collect();
        let own: Vec<_> =
            examples.iter().filter(|line| format!("{line} ").starts_with(&format!("{command} "))).collect();
        if own.is_empty() {
            faults.push(format!("`{command} --help` has no example"));
        }
        for example in own {
            let words = [" > ", " < ", " # "].iter().fold(*example, |words, end| words.split(end).next().unwrap());
            let parsed = Program::new("bash").arg("-c").arg(stand_ins.concat() + words).run();
            faults.extend((parsed.code != Some(0)).then(|| format!("`{example}`: {}", parsed.stderr)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn bash_completes_commands_and_each_command_has_a_man_page() {
    let pages = tempfile::tempdir().unwrap();
    for program in PROGRAMS {
        binary(program).args(["manual", "--man"]).arg(pages.path()).succeeds().stderr_has("next: man -l");
        binary(program).line("completions zsh").succeeds().stdout_has(&format!("#compdef {program}"));
    }
    for (command, _) in commands() {
        let page = fs::read_to_string(pages.path().join(command.replace(' ', "-") + ".1")).unwrap();
        assert!(page.contains(".SH SYNOPSIS") && page.contains("Example"), "{command}:\n{page}");
    }
    let script = ferry().line("completions bash").succeeds().stdout;
    let complete = r#"COMP_WORDS=(ferry catalog val) COMP_CWORD=2; _ferry ferry val catalog; echo "${COMPREPLY[@]}""#;
    assert_eq!(Program::new("bash").stdin(script + complete).succeeds().stdout, "validate\n");
}

#[test]
fn colour_needs_a_terminal_and_no_no_color() {
    let Some(script) = tool("script") else { return };
    let has_colour = |program: Program| {
        let output = program.env("TERM", "xterm").run();
        output.says("error");
        (output.stdout + &output.stderr).contains('\x1b')
    };
    let failing = [
        ("ferry", "list nowhere"),
        ("ferry-verify", "nowhere --allow-unsigned"),
        ("ferry-installer", "bootstrap nowhere"),
    ];
    for (program, line) in failing.into_iter().chain(PROGRAMS.map(|program| (program, "--no-such-flag"))) {
        let command = format!("'{}' {line}", binary(program).path().display());
        let on_terminal = script.clone().args(["--quiet", "--command", &command, "/dev/null"]);
        assert!(has_colour(on_terminal.clone()), "{command}");
        assert!(!has_colour(on_terminal.env("NO_COLOR", "1")), "{command}");
        assert!(!has_colour(binary(program).line(line)), "{command}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let closed = || {
        let (ours, theirs) = UnixStream::pair().unwrap();
        // Unlike a drop, this holds while another test's child still has a copy.
        ours.shutdown(std::net::Shutdown::Both).unwrap();
        Stdio::from(std::os::fd::OwnedFd::from(theirs))
    };
    let ours =
        PROGRAMS.iter().flat_map(|program| ["--help", "completions bash", "manual"].map(|line| (*program, line)));
    let work = [
        ("ferry", "list full"),
        ("ferry", "verify full --key ferry.pub --json"),
        ("ferry-verify", "full --key ferry.pub"),
        ("ferry-installer", "crds"),
    ];
    for (program, line) in ours.chain(work) {
        let mut command = Command::new(binary(program).path());
        command.args(line.split(' ')).current_dir(repository_path("testdata/formats/archive-v1"));
        assert_eq!(command.stdout(closed()).stderr(closed()).status().unwrap().code(), Some(0), "{program} {line}");
    }
}

#[test]
fn init_writes_a_config_that_plans_and_refuses_what_the_catalog_lacks() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let forged = "old\n- name: forged\u{2028}- name: forged";
    let deprecation = json!({"reference": {"schema": "olm.package"}, "message": forged});
    let catalog = Catalog::new()
        .bundle(Bundle::new("shop", "1.0.0").channels(&["stable", "4.10"]))
        .bundle(Bundle::new("shop", "2.0.0").channels(&["stable"]).requires_package("db", ">=1.0.0"))
        .default_channel("shop", "stable")
        .versions("db", &["1.0.0"])
        .blob(json!({"schema": "olm.deprecations", "package": "shop", "entries": [deprecation]}))
        .publish(&bastion.upstream, "catalogs/main:v1")
        .catalog;
    let init = |line: &str| bastion.ferry(format!("init {catalog} {line}"));
    let config = || fs::read_to_string(bastion.path("imageset.yaml")).unwrap();

    init("shop").exits(2).stderr_has("`imageset.yaml` exists");
    fs::remove_file(bastion.path("imageset.yaml")).unwrap();
    init("").exits(2).stderr_has("ferry catalog list docker://");
    init("shopp db:stabel").exits(2).stderr_has("did you mean `shop`?").stderr_has("did you mean `stable`?");
    let untagged = catalog.to_string().replace(":v1", "");
    bastion.ferry(format!("init {untagged} shop")).exits(1).stderr_has("its tags are v1");
    ferry().line("init shop db").exits(2).stderr_has("the catalog comes first");
    assert!(!bastion.path("imageset.yaml").exists());

    init("shop").succeeds().stderr_has("`shop` is deprecated").stderr_has("next: ferry plan -c imageset.yaml");
    assert_eq!(bundle_names(&bastion.planned("")), ["db.v1.0.0", "shop.v2.0.0"]);
    assert_eq!(init("shop --out -").succeeds().stdout, config());

    fs::write(bastion.path("imageset.yaml"), config().replace("# minVersion", "minVersion")).unwrap();
    assert_eq!(bundle_names(&bastion.planned("")), ["db.v1.0.0", "shop.v1.0.0", "shop.v2.0.0"]);

    let other = bastion.ferry(format!("init --catalog docker://{catalog} --package shop:4.10 --force --json"));
    assert_eq!(other.succeeds().json()["packages"], json!([{"name": "shop", "channels": ["4.10"]}]));
    assert_eq!(bundle_names(&bastion.planned("")), ["shop.v1.0.0"]);
}

#[test]
fn each_step_of_a_crossing_names_one_that_can_follow() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let Some(inside) = Registry::start() else { return };
    let catalog = Catalog::new().versions("db", &["1.0.0"]).publish(&bastion.upstream, "catalogs/main:v1").catalog;
    let run = |line: &str| bastion.ferry(line).env("HOME", bastion.path("")).succeeds();
    fs::remove_file(bastion.path("imageset.yaml")).unwrap();

    run("keygen --out mine").stderr_has("next: ferry init");
    run(&format!("init {catalog} db"));
    for aside in [
        &format!("catalog list docker://{catalog} --keyword nothing"),
        "list operators --catalogs --version 4.18",
        "-c imageset.yaml file://dry --v2 --dry-run",
    ] {
        run(aside).stderr_has("next: ");
    }
    run("plan -c imageset.yaml");
    run("mirror --lock ferry.lock file://~/march");
    assert!(bastion.path("march/ferry.lock").exists() && !bastion.path("~").exists());
    run("mirror --lock ferry.lock --since file://march file://april").stderr_has("`-c imageset.yaml` in place of");
    run("mirror --lock ferry.lock --volume 1 file://again").stderr_has("this lock is a plan's");
    assert!(!run("mirror --lock march/ferry.lock --volume 1 file://repair").stderr.contains("a plan's"));
    run("diff ferry.lock file://march").stderr_has("next: ferry verify march --base ferry.lock");

    let destination = format!("docker://{}/mirror", inside.host());
    run(&format!("import file://~/march {destination} --allow-unsigned --dest-tls-verify=false"))
        .stderr_has(&format!("next: ferry-installer bootstrap {destination} --dest-tls-verify=false"))
        .stderr_has("next: kubectl apply");

    Catalog::new().versions("db", &["1.0.0", "1.1.0"]).publish(&bastion.upstream, "catalogs/main:v1");
    run("mirror -c imageset.yaml --since march file://april").stdout_has("a delta");
    // The volumes of an earlier transfer may have left the bastion.
    let volume = bastion.files("march", "tar").remove(0);
    run(&format!("verify april --allow-unsigned --base {}", volume.display())).stdout_has("checked against --base");
    fs::remove_file(volume).unwrap();
    run("verify april --allow-unsigned --base march").stdout_has("checked against --base");
    let refused = bastion.ferry(format!("import april {destination} --key mine/ferry.pub")).exits(11);
    assert!(!refused.stderr.contains("--base"), "import has no such flag: {}", refused.stderr);
    let later = run(&format!("import april {destination} --allow-unsigned"));
    assert!(!later.stderr.contains("bootstrap"), "{}", later.stderr);
}

#[test]
fn the_next_command_works_as_printed_with_a_login_given_by_flag() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let Some(registry) = Registry::with(RegistryOptions { auth: Auth::Basic, ..Default::default() }) else { return };
    let catalog = Catalog::new().versions("db", &["1.0.0"]).publish(&registry, "catalogs/main:v1").catalog;
    let (login, inside) = (registry.auth_file().display().to_string(), format!("docker://{}/mirror", registry.host()));
    let bundle = repository_path("testdata/manual/notes").display().to_string();
    fs::remove_file(bastion.path("imageset.yaml")).unwrap();
    bastion.ferry("keygen --out keys").succeeds();
    // Runs `line`, and then what each command names, with the placeholders filled in. Gives the last that was named.
    let follow = |line: String, steps: usize| {
        (0..steps).fold(line, |line, _| {
            let stderr = bastion.ferry(line.trim_start_matches("ferry ")).succeeds().stderr;
            let next = stderr.lines().find_map(|line| line.strip_prefix("next: ")).unwrap();
            next.replace("KEY file://DIR", "keys/ferry.key file://march")
                .replace("DIR", "march")
                .replace("--key ferry.pub", "--key keys/ferry.pub")
        })
    };

    // list, show, init, plan, mirror and verify.
    let import = follow(format!("catalog list docker://{catalog} --src-authfile {login}"), 6);
    assert_eq!(import, "ferry import march docker://HOST/PREFIX --key keys/ferry.pub");
    let bootstrap = follow(format!("check {inside} --dest-authfile {login}"), 2);
    assert!(bootstrap.starts_with(&format!("ferry-installer bootstrap {inside} --authfile {login} ")), "{bootstrap}");
    let after_audit = follow(format!("history {inside} --authfile {login}"), 2);
    assert!(after_audit.starts_with("ferry-installer status --images > running.txt && ferry prune"), "{after_audit}");
    follow(format!("bundle build {bundle} {inside}/notes --dest-authfile {login}"), 2);

    Catalog::new().versions("db", &["1.0.0", "1.1.0"]).publish(&registry, "catalogs/main:v1");
    let delta = format!("mirror -c imageset.yaml --since march --sign-key keys/ferry.key --authfile {login}");
    let delta = bastion.ferry(delta).arg("file://april").succeeds();
    delta.stderr_has("next: ferry verify april --key keys/ferry.pub --base march");

    bastion.ferry(format!("import april {inside} --key keys/ferry.pub --authfile {login}")).succeeds();
    let prune = format!("prune {inside} --authfile {login}");
    assert!(follow(format!("{prune} --keep april"), 2).contains("garbage collection"));
}
