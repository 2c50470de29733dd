#[global_allocator]
static ALLOCATOR: dnsebpf::dataplane::Allocator = dnsebpf::dataplane::Allocator;

fn main() -> std::process::ExitCode {
    dnsebpf::cli::main()
}
