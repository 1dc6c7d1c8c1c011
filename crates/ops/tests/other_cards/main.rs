//! GPUs that are not at hand, through a stand-in for the driver that checks every launch. It needs NVRTC and `cc`.
#![cfg(target_os = "linux")]

mod calls;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use polykern::cuda::{self, Device, Stream};
use polykern_gpu::{File, Launch, Program, Source};

/// A folder with the stand-in, and with a `libcuda.so` that has no functions, as a toolkit's stub has no working ones.
static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in-driver");
    std::fs::create_dir_all(&folder).unwrap();
    let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/other_cards/driver.c");
    for (name, source) in [("libcuda.so.1", stand_in), ("libcuda.so", "/dev/null")] {
        let mut compiler = Command::new("cc");
        let status = compiler.args(["-shared", "-fPIC", "-xc", source, "-o"]).arg(folder.join(name)).status();
        assert!(status.expect("this test needs a C compiler").success());
    }
    folder
});

/// Runs `work` in a process of its own that sees these cards. In that process it returns nothing.
fn with_cards(cards: &str, work: impl FnOnce()) -> Option<Output> {
    if std::env::var_os("STAND_IN_CARDS").is_some() {
        work();
        return None;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    child.env("STAND_IN_CARDS", cards).env("LD_LIBRARY_PATH", &*DRIVER).env("POLYKERN_NO_POISON", "1");
    Some(child.env_remove("POLYKERN_CHECK").output().unwrap())
}

/// The same for work that must succeed, and must launch at least so many kernels.
fn assert_runs(cards: &str, launches: usize, work: impl FnOnce()) {
    let Some(output) = with_cards(cards, work) else { return };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed") && printed.matches("launched ").count() >= launches, "{printed}");
}

fn gather_on(stream: &Stream) -> polykern::Result<()> {
    cuda::gather(stream, &stream.zeros::<f32>(&[4, 2])?, &stream.zeros::<i64>(&[3])?).map(drop)
}

#[test]
fn every_launch_fits_a_t4() {
    assert_runs("75", 300, || calls::all(&Stream::new(0).unwrap()).unwrap());
}

#[test]
fn every_launch_fits_an_rtx_3090_that_is_the_second_device() {
    assert_runs("75 86", 300, || calls::all(&Stream::new(1).unwrap()).unwrap());
}

#[test]
fn every_launch_fits_an_rtx_5090() {
    assert_runs("120", 300, || calls::all(&Stream::new(0).unwrap()).unwrap());
}

#[test]
fn two_devices_take_turns_and_keep_their_arrays_apart() {
    assert_runs("86 120", 4, || {
        let streams = [0, 1].map(|ordinal| Stream::new(ordinal).unwrap());
        [0, 1, 0, 1].into_iter().try_for_each(|ordinal| gather_on(&streams[ordinal])).unwrap();
        let (features, indices) = (streams[0].zeros::<f32>(&[4, 2]).unwrap(), streams[1].zeros::<i64>(&[3]).unwrap());
        let error = cuda::gather(&streams[1], &features, &indices).unwrap_err().to_string();
        assert!(error.contains("features"), "{error}");
    });
}

#[test]
fn a_card_that_is_newer_than_the_compiler_is_served() {
    assert_runs("190", 1, || gather_on(&Stream::new(0).unwrap()).unwrap());
}

#[test]
fn a_v100_is_refused_in_the_same_words_before_and_in_a_call() {
    assert_runs("70", 0, || {
        let [asked, called] =
            [Device::compiler(0).unwrap_err(), Stream::new(0).unwrap_err()].map(|error| error.to_string());
        assert!(asked == called && asked.contains("is sm_70, and polykern needs sm_75"), "{asked}");
    });
}

#[test]
fn the_stand_in_refuses_a_launch_that_does_not_fit() {
    const TEXT: &str =
        "extern \"C\" __global__ void store(int* at) { __shared__ volatile int own[256]; own[*at] = 1; }";
    static STORE: Source = Source { main: File { path: "store.cu", text: TEXT }, headers: &[] };
    let output = with_cards("120", || {
        let stream = Stream::new(0).unwrap();
        for shared in [98 << 10, (98 << 10) + 1] {
            let (launch, at) = (Launch::new(1, 32).shared(shared), stream.zeros::<i32>(&[1]).unwrap());
            // SAFETY: no kernel runs.
            unsafe { stream.launch(&Program::new(&STORE), "store", launch, (at.ptr(),)) }.unwrap();
        }
    });
    let refusal = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(refusal.contains("store on sm_120") && refusal.contains("1024 + 100353 bytes"), "{refusal}");
}
