fn main() -> std::process::ExitCode {
    leil_uraft::daemon::main()
}
