// Looks up the name on each line of input. Prints the nanoseconds that it took, and then the
// addresses or the error.

#include <netdb.h>
#include <stdio.h>
#include <time.h>

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void) {
    char name[256];
    while (scanf("%255s", name) == 1) {
        struct addrinfo hints = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM}, *found;
        long long start = now();
        int error = getaddrinfo(name, NULL, &hints, &found);
        printf("%lld", now() - start);
        if (error) {
            printf(" %s", gai_strerror(error));
        } else {
            for (struct addrinfo *one = found; one; one = one->ai_next) {
                char text[64] = "";
                getnameinfo(one->ai_addr, one->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
                printf(" %s", text);
            }
            freeaddrinfo(found);
        }
        puts("");
        fflush(stdout);
    }
}
