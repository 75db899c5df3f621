//! Pulls the Debian guest from nginx, beside the usual steps and the best shell pipeline.
//! Every rival ends with the disk verified and synced.

use std::process::ExitCode;

use nodeboot_tests::{
    Guest, Site, Target::AtMost, compare, eventually, report, side_by_side, verdict,
};

/// A suffix, how it is packed, and how the usual steps and the pipeline unpack it.
const FORMS: [[&str; 4]; 4] = [
    ["plain", "cat", "", "cat"],
    ["gz", "pigz", "gzip -d", "pigz -d"],
    ["xz", "xz -T0", "xz -d", "xz -dT0"],
    ["zst", "zstd -T0", "zstd -d", "zstd -d"],
];
const CLEAN: &str = "rm -rf data download disk";

fn main() -> ExitCode {
    let site = Site::default();
    let image = Guest::Debian.image().display().to_string();
    let config = "daemon off; pid nginx.pid; events {} http { access_log off; sendfile on; server { listen 80; root www; } }";
    let _nginx = site
        .spawn("nginx", &format!("nginx -e stderr -p . -c {}", site.write("nginx.conf", config)));
    eventually("nginx", || site.sh("mkdir -p www; : </dev/tcp/127.0.0.1/80").succeeded());
    let pull = |name: &str| {
        let hash = site.sh(&format!("openssl sha256 -r www/{name} | cut -c -64")).ok();
        (format!("nodeboot-images pull http://127.0.0.1/{name} --hash {hash}"), hash)
    };
    let peak = |pull: &str| {
        site.sh(&format!("{CLEAN}; command time -f %M -o peak {pull} >/dev/null; cat peak"))
            .ok()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    };

    let mut product = 1.0;
    for [form, pack, unpack, fastest] in FORMS {
        // Packing takes minutes, so the result is kept beside the guest.
        site.sh(&format!(
            "[[ {image}.{form} -nt {image} ]] || {{ {pack} <{image} >{image}.new; mv {image}.new {image}.{form}; }}
            cp {image}.{form} www/{form}"
        ))
        .ok();
        let ((ours, hash), curl) = (pull(form), format!("curl -fsS http://127.0.0.1/{form}"));
        let unpack = if unpack.is_empty() {
            "mv download disk".into()
        } else {
            format!("{unpack} <download >disk")
        };
        let steps =
            format!("{curl} -o download; echo {hash} download | sha256sum -c; {unpack}; sync disk");
        let unpacker = if fastest == "cat" { String::new() } else { format!("| {fastest}") };
        let pipeline = format!(
            "{curl} | tee >(openssl sha256 >digest) {unpacker} >disk; sync disk; grep {hash} digest"
        );
        let time = |script: &str| site.time(CLEAN, script);
        let [ours_took, steps, pipeline] =
            side_by_side(5, [&|| time(&ours), &|| time(&steps), &|| time(&pipeline)]);
        let stages = side_by_side(
            3,
            [
                &|| time(&curl),
                &|| time(&format!("openssl sha256 www/{form}")),
                &|| time(&format!("{fastest} <www/{form}")),
                &|| time(&format!("dd if={image} of=disk bs=1M conv=fsync")),
            ],
        );
        let (stage, slowest) = ["download", "hash", "unpack", "write"]
            .into_iter()
            .zip(stages)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap();
        eprintln!(
            "{form}: the usual steps take {steps:.2} s, and the slowest stage, {stage}, {slowest:.2} s"
        );
        compare(&format!("{form}: seconds"), ours_took, ("the pipeline", pipeline), AtMost(1.0));
        eprintln!("{form}: ratio to that stage {:.2}", ours_took / slowest);
        product *= ours_took / pipeline;

        let most = if form == "xz" { 256.0 } else { 64.0 };
        report(&format!("{form}: peak MiB"), peak(&ours), most);
        site.sh(&format!("for _ in {{1..10}}; do cat www/{form}; done >www/tenfold")).ok();
        let (tenfold, _) = pull("tenfold");
        report(&format!("{form}: peak MiB, ten times the size"), peak(&tenfold), most);
        let [hit] = side_by_side(9, [&|| site.time("", &tenfold)]);
        report(&format!("{form}: ms for a cache hit"), hit * 1000.0, 20.0);
    }

    report("geometric mean of the ratios to the pipeline", f64::powf(product, 0.25), 0.8);
    verdict()
}
