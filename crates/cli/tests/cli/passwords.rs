//! A URI that is given to the wrong option keeps its password.

use std::fs;

use crate::{command, finish, run};

/// The subcommands in a help text.
fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let lines = help.lines().skip_while(|it| *it != "Commands:").skip(1);
    lines.take_while(|it| !it.is_empty()).filter_map(|it| it.strip_prefix("  ")?.split(' ').next())
}

/// The options in a help text that take a value.
fn options(help: &str) -> Vec<&str> {
    let words = Vec::from_iter(help.split_whitespace());
    let pairs = words.windows(2).filter(|it| it[0].starts_with("--") && it[1].starts_with('<'));
    pairs.map(|it| it[0]).collect()
}

#[test]
fn no_option_of_any_subcommand_prints_or_stores_a_password() {
    let folder = tempfile::tempdir().unwrap();
    let mut tried = Vec::new();
    let help = run(&["--help"], b"").stdout;
    for subcommand in subcommands(&help).filter(|it| !matches!(*it, "" | "help")) {
        for option in options(&run(&[subcommand, "-h"], b"").stdout) {
            for value in [
                "mongodb://me:hunter2@db.example/shop",
                "a.b=a.mongodb+srv://me:x,/hunter2@db.example",
                r#"{"at": {"$date": "mongodb://db.example/?tlsCertificateKeyFilePassword=hunter2"}}"#,
            ] {
                let mut command = command();
                command.current_dir(&folder).args([subcommand, option, value]);
                if subcommand == "verify" && option != "--state" {
                    command.args(["absent", "absent", "--state=state"]);
                }
                let refused = finish(&mut command, b"");
                assert!(
                    !(refused.stdout.clone() + &refused.stderr).contains("hunter2"),
                    "{option}"
                );
                refused.assert_fails_saying(&format!("{option}: it cannot hold a password"));
            }
            tried.push(option.to_owned());
        }
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    for option in ["--ignore-field", "--id-prefix", "--commit-time-column", "--allow-series"] {
        assert!(tried.iter().any(|it| it == option), "{option} is not among {tried:?}");
    }
}
