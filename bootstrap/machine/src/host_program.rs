//! Programs of the host that containers need, and the files that let a guest run them.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Error, error::Explain};

/// An ordinary user's PATH often lacks these, and e2fsprogs is there.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/sbin", "/sbin"];

/// The host's OCI runtime, crun. Each VM with containers gets a copy.
#[derive(Clone, Debug)]
pub struct ContainerRuntime(pub(crate) HostProgram);

impl ContainerRuntime {
    /// Looks on PATH. The error says what to install.
    pub fn find() -> Result<Self, Error> {
        HostProgram::at(locate("crun", "crun")?).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

/// A program with all that it loads, so that it runs in a guest of any distribution.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostProgram {
    pub path: PathBuf,
    /// Absent for a static program.
    pub loader: Option<PathBuf>,
    /// Each under the name that the loader looks for.
    pub libraries: Vec<(String, PathBuf)>,
}

pub(crate) fn locate(name: &str, package: &str) -> Result<PathBuf, Error> {
    let search = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&search).chain(SYSTEM_FOLDERS.map(PathBuf::from));
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let mut candidates = folders.filter(|folder| folder.is_absolute()).map(|at| at.join(name));
    candidates.find(is_program).ok_or_else(|| {
        Error::Host(format!(
            "containers need {name}, which this host does not have\nhint: install the package {package}"
        ))
    })
}

impl HostProgram {
    pub fn at(path: PathBuf) -> Result<Self, Error> {
        let mut ldd = Command::new("ldd");
        let listed = ldd.arg(&path).env("LC_ALL", "C").output().explain("cannot run ldd")?;
        // ldd fails alike on a static program and on a script, which would not run in a guest.
        if !listed.status.success() && !is_elf(&path) {
            let path = path.display();
            return Err(Error::Host(format!("{path} is no ELF program, so no guest can run it")));
        }
        Self::from_ldd(path, &String::from_utf8_lossy(&listed.stdout))
    }

    fn from_ldd(path: PathBuf, listing: &str) -> Result<Self, Error> {
        let mut program = Self { path, loader: None, libraries: Vec::new() };
        for line in listing.lines().map(str::trim) {
            let line = line.rsplit_once(" (0x").map_or(line, |(before, _)| before);
            match line.split_once(" => ").unwrap_or((line, line)) {
                (name, "not found") => {
                    let path = program.path.display();
                    return Err(Error::Host(format!("{path} needs {name}, which is missing")));
                }
                (name, file) if name.starts_with('/') => program.loader = Some(file.into()),
                (name, file) if file.starts_with('/') => {
                    program.libraries.push((name.into(), file.into()));
                }
                // The kernel's own vDSO, or a remark.
                _ => {}
            }
        }
        Ok(program)
    }
}

fn is_elf(path: &Path) -> bool {
    use std::io::Read;
    let mut magic = [0; 4];
    let read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_is_told_from_the_libraries() {
        let listing = "\tlinux-vdso.so.1 (0x01)\n\tlibc.so.6 => /a b/libc.so.6 (0x02)\n\
            \t/lib64/ld.so.2 => /usr/lib64/ld.so.2 (0x03)\n";
        let expected = HostProgram {
            path: "/p".into(),
            loader: Some("/usr/lib64/ld.so.2".into()),
            libraries: vec![("libc.so.6".into(), "/a b/libc.so.6".into())],
        };
        assert_eq!(HostProgram::from_ldd("/p".into(), listing).unwrap(), expected);
        let fixed = HostProgram::from_ldd("/p".into(), "\tstatically linked\n").unwrap();
        assert_eq!((fixed.loader, fixed.libraries), (None, vec![]));
    }

    #[test]
    fn what_no_guest_could_run_is_refused() {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
        for (error, why) in [
            (HostProgram::from_ldd("/p".into(), "\tlibx.so => not found\n").err(), "needs libx.so"),
            (HostProgram::at(script).err(), "no ELF program"),
            (locate("no-such-program", "tools").err(), "install the package tools"),
        ] {
            assert!(error.unwrap().to_string().contains(why), "{why}");
        }
    }
}
