//! Recognises YAML, JSON and other data, which a shell would run line by line as commands.
//!
//! Parsing cannot decide this: `echo a: b` is a YAML mapping, and broken YAML is no safer in a
//! shell than valid YAML. So we look for lines that no working script has where they stand.

pub(super) const USE_RAW: &str = "set `spec.initFormat: Raw` to give it to the guest untouched";

/// Why `text` is not a shell script, as the rest of a sentence about the init file.
///
/// It quotes nothing of the file, which may hold secrets.
pub(super) fn refusal(text: &str) -> Option<String> {
    let (number, what) = first_data_line(text)?;
    let has_key = |name| text.lines().any(|line| key(line).is_some_and(|(key, _)| key == name));
    let mut opening = text.lines().take(number + 1).filter(|line| key(line.trim()).is_none());
    let header = opening.find_map(|line| Some((line, intended_header(line)?)));
    Some(match header {
        Some((line, header)) => {
            let fault = if line.trim() == header { "misplaced" } else { "misspelt" };
            format!(
                "is {what} with a {fault} cloud-init header\nhint: make its first line exactly `{header}`"
            )
        }
        None if has_key("variant") && has_key("version") => {
            "is Butane; translate it to Ignition with `butane`".into()
        }
        None if has_key("machine") && has_key("version") => {
            format!("is a Talos machine config\nhint: {USE_RAW}")
        }
        None => format!(
            "is not a script: line {number} is {what}\nhint: start a cloud-config with `#cloud-config`; {USE_RAW}, or `Script` to run it under /bin/sh"
        ),
    })
}

/// The cloud-init header that a line is, but for case, spaces and punctuation.
fn intended_header(line: &str) -> Option<&'static str> {
    let letters = |text: &str| -> String {
        text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
    };
    let line = letters(line);
    [
        "#cloud-config",
        "#cloud-config-archive",
        "#cloud-config-jsonp",
        "#include",
        "#include-once",
        "## template: jinja",
    ]
    .into_iter()
    .find(|header| letters(header) == line)
}

/// Its number, and what it is.
fn first_data_line(text: &str) -> Option<(usize, &'static str)> {
    let is_content = |line: &str| {
        // `{` alone opens a shell's group as well as a mapping; the next line tells which.
        !(matches!(line, "" | "{") || line.starts_with('#') || line.starts_with("```"))
    };
    let mut lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| is_content(line))
        .skip_while(|(_, line)| intended_header(line).is_some())
        .peekable();
    let &(number, first) = lines.peek()?;
    if let Some(what) = data_start(first) {
        return Some((number, what));
    }
    // A stray line may come before the YAML. But after a quote, a here-document or an exit, YAML
    // may be a script's own data.
    let may_precede_data = |line: &str| {
        line.contains(['\'', '"', '`', '\\'])
            || line.contains("<<")
            || line.split([' ', ';']).any(|word| matches!(word, "exit" | "exec"))
    };
    lines
        .take_while(|(_, line)| !may_precede_data(line))
        .find(|(_, line)| key(line).is_some_and(|(_, value)| value.is_empty()))
        .map(|(number, _)| (number, "YAML"))
}

/// What a file is that starts with this line, unless it may be a command.
fn data_start(line: &str) -> Option<&'static str> {
    let mut words = line.split_whitespace();
    let (word, next) = (words.next()?, words.next());
    match word {
        _ if line.contains('\0') => Some("binary data"),
        "---" | "-" | "%YAML" | "%TAG" => Some("YAML"),
        "{" => key(line[1..].trim_start()).map(|_| "YAML"),
        // A shell's test has its operands on the same line.
        "[" | "[[" => {
            next.is_none_or(|next| next.starts_with('{') || next.ends_with(',')).then_some("JSON")
        }
        _ if word.starts_with(['{', '[']) => Some("JSON, YAML or TOML"),
        _ if word.starts_with("<?xml") => Some("XML"),
        _ if word.starts_with("http://") || word.starts_with("https://") => Some("a URL"),
        _ => key(line).map(|_| "YAML"),
    }
}

/// Splits `key: value` where the key is one plain word, so that a shell would look for `key:`.
fn key(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    let unquoted = |quote| key.strip_prefix(quote)?.strip_suffix(quote);
    let name = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(key);
    let is_word = name.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c));
    let starts_value = |c: char| c.is_whitespace() || "[{".contains(c);
    (is_word && !name.is_empty() && value.chars().next().is_none_or(starts_value))
        .then(|| (name, value.trim()))
}
