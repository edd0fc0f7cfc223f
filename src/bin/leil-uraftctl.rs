fn main() -> std::process::ExitCode {
    leil_uraft::ctl::main()
}
