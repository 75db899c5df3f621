//! What the programs' command lines have in common.

mod planning;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use clap_complete::Shell;
pub use planning::Planning;

#[derive(clap::Args)]
pub struct DataDir {
    /// The folder that holds the cache, disks and state
    #[arg(
        long,
        global = true,
        env = "NODEBOOT_DATA_DIR",
        value_name = "DIR",
        default_value = "/var/lib/nodeboot"
    )]
    pub data_dir: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum Documentation {
    /// Print the completions for a shell
    Completions { shell: Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

impl Documentation {
    pub fn run(self, mut program: clap::Command) -> anyhow::Result<()> {
        match self {
            Self::Completions { shell } => {
                let (name, mut script) = (program.get_name().to_owned(), Vec::new());
                clap_complete::generate(shell, &mut program, name, &mut script);
                print(&String::from_utf8(script)?)
            }
            Self::Manual { folder } => clap_mangen::generate_to(program, &folder)
                .with_context(|| format!("cannot write to {}", folder.display())),
        }
    }
}

/// Prints a result, if there is one. A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match if text.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{}", text.trim_end()) } {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the result"),
    }
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// Says what went wrong, and gives the exit code for it.
pub fn fail(error: anyhow::Error) -> ExitCode {
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// Makes a panic in any task or thread end the process, for its supervisor to start it again.
/// Otherwise the rest would go on, and look healthy, without that part.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        // The code of a panic in the main thread.
        std::process::exit(101);
    }));
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    #[test]
    fn a_panic_in_another_thread_ends_the_process() {
        const IS_CHILD: &str = "PANICKING_CHILD";
        if env::var_os(IS_CHILD).is_some() {
            super::exit_on_panic();
            return drop(std::thread::spawn(|| panic!("in a thread")).join());
        }
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child.args(["a_panic_in", "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
        assert_eq!(output.status.code(), Some(101));
        assert!(String::from_utf8_lossy(&output.stderr).contains("in a thread"));
    }
}
