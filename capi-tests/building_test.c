/* Operators, modules and instructions. */
#include <unistd.h>

#include "graphs.h"

static const char *attributes_of(migraphx_operation_t op) {
    NEW(ext_strings, text, migraphx_ext_operation_get_attributes(&text, op));
    return string_at(text, 0);
}

static void attributes_are_a_format_for_relaxed_json(void) {
    NEW(operation, mean, migraphx_operation_create(&mean, "reduce_mean", "{axes : [%i, %lld]}", 1, -2000000000000LL));
    CHECK(strcmp(attributes_of(mean), "{\"axes\":[1,-2000000000000]}") == 0);
    /* More arguments than registers, of both kinds. */
    NEW(operation, resize,
        migraphx_operation_create(&resize, "resize", "{mode: %s, # why\n scales: [%g,%g,%g,%g,%g,%g,%g,%g,%g], %s: [%d,%d,%d]}",
                                  "linear", 1., 2., 3., 4., 5., 6., 7., 8., .5, "sizes", 7, 8, 9));
    CHECK(strstr(attributes_of(resize), "\"mode\":\"linear\"") && strstr(attributes_of(resize), "8.0,0.5],\"sizes\":[7,8,9]"));
    CHECK(strcmp(attributes_of(operation("softmax", "")), "{\"axis\":1}") == 0);
    FAILS(migraphx_operation_create(&mean, "softmax", "{axes: 1}"), "No key 'axes' in softmax");
    FAILS(migraphx_operation_create(&mean, "softmax", "{axis: 1,}"), "column 10");
    FAILS(migraphx_operation_create(&mean, "softmin", NULL), "Operator not found: softmin");

    char name[8] = "#######";
    OK(migraphx_operation_name(name, 4, mean));
    CHECK(memcmp(name, "red\0###", 8) == 0);
    BAD_PARAM(migraphx_operation_name(name, 0, mean));
}

static void a_graph_runs_on_each_target(const char *target) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program);
    float weights[] = {1, 2};
    migraphx_instruction_t x = parameter(module, "x", 2), w = literal(module, weights, 2);
    weights[0] = 99;
    give_back(module, LIST(apply(module, "mul", LIST(x, w)), x));
    FAILS(migraphx_module_add_instruction(&w, module, operation("add", NULL), LIST(x, literal(module, FLOATS(1)))), "add");
    FAILS(migraphx_module_add_parameter(&w, module, "x", vector_shape(2)), "declared twice");
    OK(compile(program, target, true));
    CHECK(holds(result(program, only("x", floats(FLOATS(3, 4))), 0), FLOATS(3, 8)));
    CHECK(holds(result(program, only("x", floats(FLOATS(3, 4))), 1), FLOATS(3, 4)));
    BAD_PARAM(migraphx_module_add_instruction(&w, module, operation("neg", NULL), LIST(x)));
}

static void branches_read_outer_values_or_belong_to_no_program(const char *target) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program), branches[2], again;
    char name[] = "otherwise";
    OK(migraphx_program_create_module(&branches[0], program, "then"));
    OK(migraphx_program_create_module(&again, program, "then"));
    OK(migraphx_module_create(&branches[1], name));
    CHECK(again == branches[0]);
    NEW(shape, flag, migraphx_shape_create_scalar(&flag, migraphx_shape_bool_type));
    NEW(instruction, condition, migraphx_module_add_parameter(&condition, module, "c", flag));
    give_back(branches[0], LIST(apply(branches[0], "neg", LIST(literal(module, FLOATS(1, 2))))));
    give_back(branches[1], LIST(literal(branches[1], FLOATS(5, 6))));
    NEW(modules, both, migraphx_modules_create(&both, branches, 2));
    NEW(instruction, chosen,
        migraphx_module_add_instruction_with_mod_args(&chosen, module, operation("if", NULL), LIST(condition), both));
    NEW(ext_strings, names, migraphx_ext_instruction_get_modules(&names, program, chosen));
    CHECK(strcmp(string_at(names, 1), "otherwise") == 0);

    OK(compile(program, target, true));
    for (int index = 0; index < 2; index++) {
        bool value = index == 0;
        const_migraphx_argument_t member;
        const_migraphx_shape_t shape;
        NEW(argument, argument, migraphx_argument_create(&argument, flag, &value));
        const_migraphx_argument_t tuple = result(program, only("c", argument), 0);
        NEW(arguments, members, migraphx_ext_argument_get_members(&members, tuple));
        OK(migraphx_arguments_get(&member, members, 0));
        CHECK(value ? holds(member, FLOATS(-1, -2)) : holds(member, FLOATS(5, 6)));
        char *buffer;
        NEW(argument, shared, migraphx_ext_arguments_share(&shared, &buffer, members, 0));
        GIVES(char *, buffer, migraphx_argument_buffer, member);
        GIVES(char *, buffer, migraphx_argument_buffer, shared);
        OK(migraphx_argument_shape(&shape, tuple));
        NEW(shapes, shapes, migraphx_ext_shape_get_members(&shapes, shape));
        GIVES(size_t, 1, migraphx_shapes_size, shapes);
        GIVES(size_t, 8, migraphx_shape_bytes, shape);
    }
}

static void parts_of_another_program_are_refused(void) {
    migraphx_program_t other;
    OK(migraphx_program_create(&other));
    migraphx_module_t module = main_module(new_program()), foreign = main_module(other);
    migraphx_instruction_t x = parameter(foreign, "x", 1);
    NEW(modules, modules, migraphx_modules_create(&modules, &foreign, 1));
    OK(migraphx_program_destroy(other));
    BAD_PARAM(migraphx_module_add_return(&x, module, LIST(x)));
    BAD_PARAM(migraphx_module_add_instruction_with_mod_args(&x, module, operation("group", NULL),
                                                            LIST(parameter(module, "y", 1)), modules));
}

static void sorting_is_depth_first_and_shows_in_print(void) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program);
    migraphx_instruction_t x = parameter(module, "x", 1), late = apply(module, "neg", LIST(x));
    apply(module, "add", LIST(apply(module, "abs", LIST(x)), late));
    OK(migraphx_program_sort(program));

    char printed[512];
    FILE *file = tmpfile();
    int saved = dup(STDOUT_FILENO);
    CHECK(dup2(fileno(file), STDOUT_FILENO) >= 0);
    OK(migraphx_module_print(module));
    CHECK(dup2(saved, STDOUT_FILENO) >= 0 && close(saved) == 0);
    read_all(file, printed, sizeof printed);
    CHECK(strcmp(printed, "x = @param:x -> float_type, {1}, {1}\n@1 = abs(x) -> float_type, {1}, {1}\n"
                          "@2 = neg(x) -> float_type, {1}, {1}\n@3 = add(@1,@2) -> float_type, {1}, {1}\n\n") == 0);
}

static size_t id_at(migraphx_instructions_t list, size_t index) {
    const_migraphx_instruction_t element;
    size_t id;
    OK(migraphx_ext_instructions_get(&element, list, index));
    OK(migraphx_ext_instruction_get_id(&id, element));
    return id;
}

static void instructions_take_symbols_and_can_be_walked(void) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program);
    const char *symbols[] = {"b", "a"};
    NEW(modules, none, migraphx_modules_create(&none, NULL, 0));
    NEW(instruction, x, migraphx_ext_module_add_parameter(&x, module, "x", vector_shape(1), symbols, 1));
    NEW(instruction, w, migraphx_ext_module_add_literal(&w, module, floats(FLOATS(7)), symbols + 1, 1));
    migraphx_instruction_t last = apply(module, "neg", LIST(x));
    NEW(instruction, sum,
        migraphx_ext_module_insert_instruction(&sum, module, operation("add", NULL), LIST(x, w), none, last, symbols, 2));
    give_back(module, LIST(last));
    FAILS(migraphx_ext_module_add_return(&last, module, LIST(sum), false, NULL, 0), "has a return already");
    NEW(instruction, returned, migraphx_ext_module_add_return(&returned, module, LIST(sum), true, symbols, 1));
    NEW(ext_strings, text, migraphx_ext_program_get_module_text(&text, program, "main"));
    CHECK(strcmp(string_at(text, 0),
                 "@0 = @literal{7} -> float_type, {1}, {1} # a\nx = @param:x -> float_type, {1}, {1} # b\n"
                 "@2 = add(x,@0) -> float_type, {1}, {1} # a, b\n@3 = neg(x) -> float_type, {1}, {1}\n"
                 "@4 = @return(@2) # b\n") == 0);

    char name[8];
    NEW(instructions, all, migraphx_ext_program_get_instructions(&all, program, "main"));
    NEW(instructions, inputs, migraphx_ext_instruction_get_inputs(&inputs, program, sum));
    NEW(instructions, users, migraphx_ext_instruction_get_users(&users, program, x));
    GIVES(size_t, 5, migraphx_ext_instructions_size, all);
    CHECK(id_at(inputs, 0) == id_at(all, 1) && id_at(inputs, 1) == id_at(all, 0) && id_at(all, 0) != id_at(all, 1));
    CHECK(id_at(users, 0) == id_at(all, 2) && id_at(users, 1) == id_at(all, 3));
    NEW(operation, op, migraphx_ext_instruction_get_operation(&op, program, sum));
    NEW(shape, shape, migraphx_ext_instruction_get_shape(&shape, program, sum));
    NEW(ext_strings, found, migraphx_ext_instruction_get_debug_symbols(&found, program, sum));
    NEW(argument, value, migraphx_ext_instruction_get_literal(&value, program, w));
    OK(migraphx_operation_name(name, sizeof name, op));
    GIVES(size_t, 2, migraphx_ext_strings_size, found);
    CHECK(strcmp(name, "add") == 0 && has_lengths(shape, SIZES(1)) && strcmp(string_at(found, 0), "a") == 0);
    CHECK(holds(value, FLOATS(7)));
    FAILS(migraphx_ext_instruction_get_literal(&value, program, x), "not a literal");
    FAILS(migraphx_ext_program_get_instructions(&all, program, "other"), "no module other");
}

static void copies_of_references_name_the_same_things(void) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program), body;
    OK(migraphx_program_create_module(&body, program, "body"));
    apply(body, "neg", LIST(parameter(body, "p", 1)));
    migraphx_instruction_t first = literal(module, FLOATS(1));
    migraphx_instructions_t args = LIST(first, first);
    migraphx_operation_t op = operation("abs", NULL);
    NEW(modules, modules, migraphx_modules_create(&modules, NULL, 0));
    NEW(modules, one, migraphx_modules_create(&one, &body, 1));
    OK(migraphx_instruction_assign_to(first, parameter(module, "x", 1)));
    OK(migraphx_instructions_assign_to(args, LIST(first)));
    OK(migraphx_operation_assign_to(op, operation("group", NULL)));
    OK(migraphx_modules_assign_to(modules, one));
    NEW(instruction, call, migraphx_module_add_instruction_with_mod_args(&call, module, op, args, modules));
    CHECK(holds(result(program, only("x", floats(FLOATS(3))), 0), FLOATS(-3)));
}

int main(void) {
    attributes_are_a_format_for_relaxed_json();
    for (int index = 0; index < 2; index++) {
        a_graph_runs_on_each_target(index ? "cpu" : "ref");
        branches_read_outer_values_or_belong_to_no_program(index ? "cpu" : "ref");
    }
    parts_of_another_program_are_refused();
    sorting_is_depth_first_and_shows_in_print();
    instructions_take_symbols_and_can_be_walked();
    copies_of_references_name_the_same_things();
    return 0;
}
