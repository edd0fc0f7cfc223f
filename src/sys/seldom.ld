/* Puts code that seldom or never runs behind the rest, so that it is neither locked in memory nor read in along with
   its neighbours. Nothing there may be needed by the daemon's loop or by the guard, which must not wait for a disk. */
SECTIONS {
    .text.shared : {
        /* The compiler merges these for types of one size, whichever crate they are named for. */
        *(.text*alloc*raw_vec* .text*alloc*vec* .text*drop_in_place*)
        /* memory.rs locks up to here. */
        etext = .;
    }
    .text.seldom : {
        /* TOML, which after the start only a worker reads */
        *(.text*toml* .text*winnow*)
        /* The symbols of a backtrace */
        *(.text*backtrace_rs9symbolize* .text*gimli[0-9]* .text*addr2line[0-9]*)
        *(.text*miniz_oxide[0-9]* .text*rustc_demangle[0-9]*)
        /* Name lookups, which are a worker's too, and what the C library links for their sake */
        *libc.a:getaddrinfo.o(.text*) *libc.a:res_*.o(.text*) *libc.a:resolv_*.o(.text*) *libc.a:ns_*.o(.text*)
        *libc.a:dns-*.o(.text*) *libc.a:files-*.o(.text*) *libc.a:nss*.o(.text*) *libc.a:nscd_*.o(.text*)
        *libc.a:gconv*.o(.text*) *libc.a:loadmsgcat.o(.text*) *libc.a:plural*.o(.text*) *libc.a:loadlocale.o(.text*)
        *libc.a:dl-open.o(.text*) *libc.a:dl-close.o(.text*) *libc.a:dl-deps.o(.text*) *libc.a:dl-lookup.o(.text*)
        *libc.a:dl-version.o(.text*) *libc.a:dl-profile.o(.text*) *libc.a:dl-cache.o(.text*)
        *libc.a:*printf*.o(.text*) *libc.a:wfileops.o(.text*) *libc.a:wgenops.o(.text*)
        *libc.a:strtod*.o(.text*) *libc.a:strtof*.o(.text*) *libc.a:strtold*.o(.text*) *libgcc.a:*tf?.o(.text*)
        *libc.a:strncase_l-*.o(.text*) *libc.a:strcasecmp_l-*.o(.text*)
    }
    .rodata.seldom : { *libc.a:fpioconst.o(.rodata*) *libc.a:C-ctype.o(.rodata*) }
    /* A panic aborts and the programs have no symbols, so there is nothing to unwind for. */
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
} INSERT AFTER .text;

/* Without those tables the unwinder would abort. Any function that does nothing in its place gives an empty backtrace. */
_Unwind_Backtrace = getpid;
