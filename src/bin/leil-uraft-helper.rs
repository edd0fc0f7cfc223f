fn main() -> std::process::ExitCode {
    leil_uraft::helper::main()
}
