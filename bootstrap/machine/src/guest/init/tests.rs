use std::io::Write;

use super::*;

fn read(file: &[u8]) -> String {
    match Init::parse(file) {
        Ok(Init(Form::Script(bytes) | Form::Bake(bytes))) => {
            format!("script {}", String::from_utf8_lossy(&bytes))
        }
        Ok(Init(Form::CloudInit(bytes))) => {
            format!("cloud-init {}", String::from_utf8_lossy(&bytes))
        }
        Ok(Init(Form::Ignition(json))) => format!("ignition {json}"),
        Ok(Init(Form::Raw(_))) => "raw".into(),
        Err(error) => error.to_string(),
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_result() {
    for (clean, form) in [
        ("#!/usr/bin/python3\nprint('é')\n", "script #!/usr/bin/python3\n"),
        ("echo a\necho b\n", "script #!/bin/sh\necho a\n"),
        ("{ echo a; }\n", "script #!/bin/sh\n{"),
        (
            "#cloud-config\nruncmd: [a]\nruncmd: [b]\nx: !!binary /w==\ny: .inf\n",
            "cloud-init #cloud-config\n",
        ),
        ("Content-Type: multipart/mixed; boundary=x\n\n--x--\n", "cloud-init Content-Type"),
        ("{\n\"ignition\": {}}\n", "ignition {"),
    ] {
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(read(clean.as_bytes()).starts_with(form), "{}", read(clean.as_bytes()));
        for saved in [gzip(windows.as_bytes()), windows.into(), utf16] {
            assert_eq!(read(&saved), read(clean.as_bytes()));
        }
    }
}

#[test]
fn a_scripts_own_data_is_untouched() {
    let script = b"#!/bin/sh\nexit\n\xff\r\n\0";
    assert!(matches!(Init::parse(script), Ok(Init(Form::Script(bytes))) if bytes == script));
}

#[test]
fn yaml_under_a_wrong_header_never_reaches_a_shell() {
    let misspelt = "misspelt cloud-init header\nhint: make its first line exactly `#cloud-config`";
    for (header, why) in [
        ("# cloud-config", misspelt),
        ("#cloud_config", misspelt),
        ("#cloudconfig", misspelt),
        ("##Cloud-Config", misspelt),
        ("cloud-config", misspelt),
        ("#!cloud-config", misspelt),
        ("#\u{a0}cloud\u{2011}config", misspelt),
        ("\u{200b}#cloud-config", misspelt),
        ("---\n#cloud-config", "misplaced"),
        ("# Our servers\n#cloud-config", "misplaced"),
        ("#!/bin/bash\n#cloud-config", "misplaced"),
        ("```yaml\n#cloud-config", "misplaced"),
        ("##template: jinja\n#cloud-config", "exactly `## template: jinja`"),
        ("#could-config", "line 2 is YAML\nhint: start a cloud-config with `#cloud-config`"),
        ("", "line 2 is YAML"),
        ("%YAML 1.2\n---", "line 1 is YAML"),
        ("#!", "line 2 is YAML"),
        ("#!/usr/bin/env sh", "line 2 is YAML"),
    ] {
        for body in [
            "write_files:\n- path: /a\n  content: |\n    rm -rf /srv\n",
            "hostname: a\n",
            "  runcmd: [a, 'b\n",
            "runcmd:[a]\n",
            "'runcmd':\n\t- a\n",
            "{ runcmd: [a] }\n",
            "- type: text/cloud-config\n",
        ] {
            let said = read(format!("{header}\n{body}").as_bytes());
            assert!(said.contains(why), "{header}\n{body}\n{said}");
        }
    }
}

#[test]
fn other_programs_data_is_refused_with_a_hint() {
    for (file, why) in [
        (
            "version: v1alpha1\ndebug: false\nmachine:\n  type: worker\n",
            "Talos machine config\nhint: set `spec.initFormat: Raw`",
        ),
        ("# Ours\nversion: 1.5.0\nvariant: flatcar\n", "is Butane"),
        ("apiVersion: v1alpha1\nkind: SideroLinkConfig\n", "`spec.initFormat: Raw`"),
        ("Paste this\nruncmd:\n- reboot\n", "line 2 is YAML"),
        ("{\n  runcmd: [a]\n}\n", "line 2 is YAML"),
        ("# cloud-config-archive\n- content: a\n", "exactly `#cloud-config-archive`"),
        ("# cloud-config-jsonp\n[{\"op\": \"add\"}]\n", "exactly `#cloud-config-jsonp`"),
        ("# include\nhttps://example.com/a\n", "exactly `#include`"),
        ("{% set a = 1 %}\n", "line 1 is JSON, YAML or TOML"),
        ("[\n  \"a\"\n]\n", "line 1 is JSON"),
        ("{}", "line 1 is JSON"),
        ("[settings.kubernetes]\nname = \"a\"\n", "TOML"),
        ("<?xml version=\"1.0\"?>\n", "is XML"),
    ] {
        assert!(read(file.as_bytes()).contains(why), "{file}\n{}", read(file.as_bytes()));
    }
}

#[test]
fn a_script_stays_one_however_much_it_looks_like_yaml() {
    for script in [
        "",
        "# only a comment\n",
        "true",
        "echo note: this is a mapping\n",
        "echo \"a: b\" >/etc/a.yaml\n",
        "# cloud-config\necho hello\n",
        ": >/etc/motd\n",
        "PATH=/opt/bin: run\n",
        "A='b: c'\n",
        "[ -e /a ] || touch /a\n",
        "[[ -e /a ]]\n",
        "{\n  echo a\n} >/a\n",
        "cat >/etc/a.yaml <<END\n---\nvariant: a\nversion: 1\nruncmd:\n- a\nEND\n",
        "echo '\nnetwork:\n  version: 2' >/etc/a.yaml\n",
        "tail -n +3 $0 >/a.yaml\nexit\nnetwork:\n",
        "set -e\nscp a host:\n",
    ] {
        assert_eq!(read(script.as_bytes()), format!("script #!/bin/sh\n{script}"));
    }
    let playbook = "#!/usr/bin/env ansible-playbook\n- hosts: localhost\n";
    assert_eq!(read(playbook.as_bytes()), format!("script {playbook}"));
}

#[test]
fn a_stated_format_overrides_the_content() {
    let file = gzip(b"#cloud-config\r\na: [\r\n");
    let script = b"#!/bin/sh\n#cloud-config\na: [\n";
    assert!(matches!(Init::script(&file), Ok(Init(Form::Script(bytes))) if bytes == script));
    assert!(matches!(Init::raw(&file), Ok(Init(Form::Raw(bytes))) if bytes == file));
    assert!(Init::raw(&vec![0; 17 << 20]).is_err());
}

#[test]
fn what_could_not_run_is_refused_with_the_cause() {
    for (file, why) in [
        (b"#cloud-config\na: [b\n".to_vec(), "is not valid YAML"),
        (format!("#cloud-config\n{}a", "- ".repeat(100_000)).into(), "is not valid YAML"),
        (b"## template:jinja\n#cloud-config\n".to_vec(), "exactly `## template: jinja`"),
        (b"\xfd7zXZ\0\0\x04".to_vec(), "binary data"),
        (b"{\"ignition\": ".to_vec(), "is not valid JSON"),
        (b"variant: fcos\nversion: 1.5.0\n".to_vec(), "is Butane"),
        (b"\n<!DOCTYPE html>".to_vec(), "is an HTML page"),
        (gzip(b"abc")[..12].to_vec(), "cannot be unpacked"),
        (gzip(&vec![b'#'; 17 << 20]), "is larger than 16 MiB"),
    ] {
        assert!(read(&file).contains(why), "{why}");
    }
}
