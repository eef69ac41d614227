/* Echoes its last argument, as axctl gives the prompt, or else its stdin. */
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc > 1) return puts(argv[argc - 1]) < 0;
    for (int c; (c = getchar()) != EOF;) putchar(c);
    return 0;
}
