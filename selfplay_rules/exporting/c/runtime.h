/* What the player's C sources share. */
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define SELFPLAY_API __declspec(dllexport)
#else
#define SELFPLAY_API __attribute__((visibility("default")))
#endif

void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void free(void *memory);

/* A clock that never goes back. */
double now_in_milliseconds(void);
