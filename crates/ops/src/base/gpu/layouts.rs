//! Compares the layouts of mirrored structs with no GPU.
//!
//! Each `mirror!` registers its struct's layout. When a test compiles a program, that layout is appended, as
//! `static_assert`s, to the file that defines the CUDA struct. So NVRTC compares the two while it compiles the kernel.

use std::fs;
use std::path::Path;

use polykern_gpu::{Compiler, ErrorSlot, File, Program, Source};

use super::source;

/// A Rust struct, and the CUDA struct that it mirrors.
pub(crate) struct Mirror {
    pub rust_name: &'static str,
    pub cuda_name: &'static str,
    /// The text of the file that defines the CUDA struct. File names are not unique.
    pub cuda_text: &'static str,
    /// With `f32` and with `f64` as the type parameter.
    pub layouts: [StructLayout; 2],
}

pub(crate) struct StructLayout {
    pub size: usize,
    pub fields: &'static [Field],
}

pub(crate) struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
}

inventory::collect!(Mirror);

/// Takes the arguments of `mirror!`.
macro_rules! register {
    ($name:ident $(<$real:ident>)? as $cuda:literal in $file:literal $fields:tt) => {
        inventory::submit!($crate::base::gpu::layouts::Mirror {
            rust_name: stringify!($name),
            cuda_name: $cuda,
            cuda_text: include_str!($file),
            layouts: [
                $crate::base::gpu::layouts::register!(@layout f32, $name $(<$real>)? $fields),
                $crate::base::gpu::layouts::register!(@layout f64, $name $(<$real>)? $fields),
            ],
        });
    };
    (@layout $float:ty, $name:ident $(<$real:ident>)? { $($field:ident),+ $(,)? }) => {{
        use $crate::base::gpu::layouts::{Field, StructLayout, size_of_field};
        $(type $real = $float;)?
        type Mirrored = $name $(<$real>)?;
        // This pattern does not compile unless every field is listed.
        let _ = |Mirrored { $($field: _),+ }: Mirrored| ();
        StructLayout {
            size: size_of::<Mirrored>(),
            fields: const {
                &[$(Field {
                    name: stringify!($field),
                    offset: std::mem::offset_of!(Mirrored, $field),
                    size: size_of_field(|value: &Mirrored| &value.$field),
                }),+]
            },
        }
    }};
}
pub(crate) use register;

pub(crate) const fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

// gpu-core makes this one an argument itself.
register!(ErrorSlot as "ErrorSlot" in "errors.cuh" { buffer, tag });

impl Mirror {
    /// CUDA code that compiles only if the CUDA struct has this layout.
    fn assertions(&self) -> String {
        let (name, [single, double]) = (self.cuda_name, &self.layouts);
        let assert = |what: &str, found: String, [single, double]: [usize; 2]| {
            let expected = if single == double {
                single.to_string()
            } else {
                format!("(sizeof(Real) == 4 ? {single} : {double})")
            };
            format!("static_assert({found} == {expected}, \"{what} differs from Rust\");\n")
        };
        let mut code = assert(&format!("the size of {name}"), format!("sizeof({name})"), [single.size, double.size]);
        for (single, double) in single.fields.iter().zip(double.fields) {
            let field = format!("{name}::{}", single.name);
            // NVRTC has no `offsetof`, but it has the intrinsic behind it.
            let offset = format!("__INTADDR__(&(({name}*)0)->{})", single.name);
            code += &assert(&format!("the offset of {field}"), offset, [single.offset, double.offset]);
            code += &assert(&format!("the size of {field}"), format!("sizeof({field})"), [single.size, double.size]);
        }
        // A further CUDA field could hide in padding, but a structured binding needs a name for each.
        let names = Vec::from_iter(single.fields.iter().map(|field| field.name)).join(", ");
        code + &format!("inline void has_only_rust_fields({name} all) {{ [[maybe_unused]] auto [{names}] = all; }}\n")
    }
}

/// The same program, except that it does not compile if one of its structs differs from its Rust mirror.
pub(crate) fn with_layout_checks(program: Program) -> Program {
    edit_files(program, |text| {
        let mirrors = inventory::iter::<Mirror>().filter(|mirror| mirror.cuda_text == text);
        // Sorted, since the order of registration varies and the text is part of the kernel cache's key.
        let mut assertions = Vec::from_iter(mirrors.map(Mirror::assertions));
        assertions.sort();
        text.to_owned() + &assertions.concat()
    })
}

fn edit_files(program: Program, edit: impl Fn(&str) -> String) -> Program {
    let edited = |file: &File| File { path: file.path, text: edit(file.text).leak() };
    let Source { main, headers } = program.source();
    let source = Source { main: edited(main), headers: Vec::from_iter(headers.iter().map(edited)).leak() };
    program.with_source(Box::leak(Box::new(source)))
}

#[test]
fn mismatched_fields_fail_when_kernels_compile() {
    static PROBE: Source = source!("probe.cu");
    let compile = |from: &str, to: &str| {
        let program = edit_files(with_layout_checks(Program::new(&PROBE)), |text| text.replace(from, to));
        Compiler::find(None, 75).unwrap().cubin(&program, 75).map_err(|error| error.to_string())
    };
    let fields = "  const void* data;\n  i64 wide;\n";
    compile(fields, fields).unwrap();
    for (changed, complaint) in [
        ("  i64 wide;\n  const void* data;\n", "the offset of Ints::wide differs from Rust"),
        ("  const void* data;\n  int wide;\n", "the size of Ints::wide differs from Rust"),
        ("  const void* data;\n  i64 wide, more;\n", "the size of Ints differs from Rust"),
        ("  const void* data;\n  i64 wide, more;\n", "binding"),
    ] {
        let log = compile(fields, changed).expect_err(changed);
        assert!(log.contains(complaint), "{complaint:?} is not in {log}");
    }
}

#[test]
fn every_struct_with_c_layout_is_mirrored() {
    fn find_structs(path: &Path, names: &mut Vec<String>) {
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| find_structs(&entry.unwrap().path(), names));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(path).unwrap();
            let mut words = text.split_whitespace();
            while words.any(|word| word == "#[repr(C)]") {
                let name = words.find(|&word| word == "struct").and_then(|_| words.next()).unwrap();
                names.extend(name.split(['<', '(']).next().map(String::from));
            }
        }
    }
    let mut declared = vec!["ErrorSlot".to_owned()];
    find_structs(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut declared);
    let mut mirrored = Vec::from_iter(inventory::iter::<Mirror>().map(|mirror| mirror.rust_name));
    declared.sort();
    mirrored.sort();
    assert_eq!(declared, mirrored, "each struct with a C layout needs a `mirror!`");
}
