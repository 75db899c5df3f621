//! Makes a guest's output fit to show: no known secret, and nothing that drives a terminal.

use nodeboot_api::Payload;

const MASK: &str = "***";
/// Of a secret with several lines, one as short as `}` says nothing and would blot out much.
const SHORTEST_LINE: usize = 4;

#[derive(Default)]
pub struct Mask(Vec<String>);

impl Mask {
    pub fn of(payload: &Payload) -> Self {
        let variables = payload
            .variables
            .iter()
            .chain(payload.containers.iter().flat_map(|one| &one.variables));
        let init = payload.init_file.iter().filter(|_| payload.init_file_is_secret);
        let init = init.filter_map(|bytes| str::from_utf8(&bytes.0).ok());
        Self::new(variables.filter(|one| one.secret).map(|one| one.value.as_str()).chain(init))
    }

    /// Line by line, so that it works on a log that is being followed or has been cut.
    fn new<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let lines = values.map(str::trim).flat_map(|value| {
            let lines = value.split(['\r', '\n']).map(str::trim);
            lines.filter(move |line| line.len() >= SHORTEST_LINE || *line == value)
        });
        Self(lines.map(printable).filter(|line| !line.is_empty()).collect())
    }

    pub fn apply(&self, output: &[u8]) -> String {
        let text = printable(&String::from_utf8_lossy(output));
        let mut hidden = vec![false; text.len()];
        for (start, secret) in self.0.iter().flat_map(|secret| text.match_indices(secret)) {
            hidden[start..start + secret.len()].fill(true);
        }
        let mut shown = String::with_capacity(text.len());
        for (index, character) in text.char_indices() {
            match hidden[index] {
                false => shown.push(character),
                true if index == 0 || !hidden[index - 1] => shown.push_str(MASK),
                true => {}
            }
        }
        shown
    }
}

fn printable(text: &str) -> String {
    let plain = console::strip_ansi_codes(text);
    plain.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secrets: &[&str], output: &str) -> String {
        Mask::new(secrets.iter().copied()).apply(output.as_bytes())
    }

    #[test]
    fn no_part_of_overlapping_secrets_shows() {
        assert_eq!(masked(&["abcd", "cdéf\n", "7", ""], "1 abcdéf 7\n"), "1 *** ***\n");
    }

    #[test]
    fn a_secret_of_several_lines_is_hidden_on_a_console_too() {
        let key = "{\n  first-line\n  second-line\n}";
        assert_eq!(masked(&[key], "{\r\n  \x1b[1mfirst\x1b[0m-line\r\n"), "{\n  ***\n");
    }
}
