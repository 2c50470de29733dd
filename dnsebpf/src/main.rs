fn main() -> std::process::ExitCode {
    dnsebpf::cli::main()
}
