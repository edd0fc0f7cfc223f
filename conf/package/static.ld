/* The release programs abort on a panic and never unwind, so these 8% of them would never be read. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;
