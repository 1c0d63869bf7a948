! Scenarios about arrays: every kind and rank, sections, and memory that offramp lends.
module arrays
  use, intrinsic :: iso_fortran_env
  use checks
  use offramp
  implicit none
  private
  public :: kinds, ranks, sections, allocations

contains

  ! Each kind as an array, a scalar and an attribute, written and read back.
  subroutine kinds(run)
    type(offramp_run), intent(in) :: run
    integer(int8), parameter :: int8s(3) = [-huge(0_int8), 1_int8, huge(0_int8)]
    integer(int16), parameter :: int16s(3) = [-huge(0_int16), 1_int16, huge(0_int16)]
    integer(int32), parameter :: int32s(3) = [-huge(0_int32), 1_int32, huge(0_int32)]
    integer(int64), parameter :: int64s(3) = [-huge(0_int64), 1_int64, huge(0_int64)]
    real(real32), parameter :: float32s(3) = [-huge(0.0_real32), 1.0_real32, huge(0.0_real32)]
    real(real64), parameter :: float64s(3) = [-huge(0.0_real64), 1.0_real64, huge(0.0_real64)]
    complex(real32), parameter :: complex64s(3) = [(1, -2), (3, -4), (5, -6)]
    complex(real64), parameter :: complex128s(3) = [(1, -2), (3, -4), (5, -6)]
    integer(int8) :: int8_array(3), int8_scalar
    integer(int16) :: int16_array(3), int16_scalar
    integer(int32) :: int32_array(3), int32_scalar
    integer(int64) :: int64_array(3), int64_scalar
    real(real32) :: float32_array(3), float32_scalar
    real(real64) :: float64_array(3), float64_scalar
    complex(real32) :: complex64_array(3), complex64_scalar
    complex(real64) :: complex128_array(3), complex128_scalar
    character(len=:), allocatable :: text
    character(len=20) :: padded_name
    type(offramp_var) :: array, scalar

    call offramp_begin_step(run, 0, 0.5)
    call define('int8', offramp_type_of(int8s(1)))
    call offramp_write(array, int8s)
    call offramp_write(scalar, int8s(3))
    call offramp_set_attribute(run, 'int8', 'all', int8s)
    call offramp_set_attribute(run, 'int8', 'last', int8s(3))
    call define('int16', offramp_type_of(int16s(1)))
    call offramp_write(array, int16s)
    call offramp_write(scalar, int16s(3))
    call offramp_set_attribute(run, 'int16', 'all', int16s)
    call offramp_set_attribute(run, 'int16', 'last', int16s(3))
    call define('int32', offramp_type_of(int32s(1)))
    call offramp_write(array, int32s)
    call offramp_write(scalar, int32s(3))
    call offramp_set_attribute(run, 'int32', 'all', int32s)
    call offramp_set_attribute(run, 'int32', 'last', int32s(3))
    call define('int64', offramp_type_of(int64s(1)))
    call offramp_write(array, int64s)
    call offramp_write(scalar, int64s(3))
    call offramp_set_attribute(run, 'int64', 'all', int64s)
    call offramp_set_attribute(run, 'int64', 'last', int64s(3))
    call define('float32', offramp_type_of(float32s(1)))
    call offramp_write(array, float32s)
    call offramp_write(scalar, float32s(3))
    call offramp_set_attribute(run, 'float32', 'all', float32s)
    call offramp_set_attribute(run, 'float32', 'last', float32s(3))
    call define('float64', offramp_type_of(float64s(1)))
    call offramp_write(array, float64s)
    call offramp_write(scalar, float64s(3))
    call offramp_set_attribute(run, 'float64', 'all', float64s)
    call offramp_set_attribute(run, 'float64', 'last', float64s(3))
    call define('complex64', offramp_type_of(complex64s(1)))
    call offramp_write(array, complex64s)
    call offramp_write(scalar, complex64s(3))
    call offramp_set_attribute(run, 'complex64', 'all', complex64s)
    call offramp_set_attribute(run, 'complex64', 'last', complex64s(3))
    call define('complex128', offramp_type_of(complex128s(1)))
    call offramp_write(array, complex128s)
    call offramp_write(scalar, complex128s(3))
    call offramp_set_attribute(run, 'complex128', 'all', complex128s)
    call offramp_set_attribute(run, 'complex128', 'last', complex128s(3))
    padded_name = ' padded'
    call offramp_define(run, padded_name, OFFRAMP_TEXT, scalar)
    call offramp_write(scalar, ' Grüße  ')
    call offramp_define(run, 'empty', OFFRAMP_TEXT, scalar)
    call offramp_write(scalar, '')
    call offramp_end_step(run)
    call offramp_flush(run)

    call offramp_read(run, 0, 'int8', int8_array)
    call offramp_read(run, 0, 'scalar/int8', int8_scalar)
    call expect(all(int8_array == int8s) .and. int8_scalar == int8s(3), 'int8')
    call offramp_read(run, 0, 'int16', int16_array)
    call offramp_read(run, 0, 'scalar/int16', int16_scalar)
    call expect(all(int16_array == int16s) .and. int16_scalar == int16s(3), 'int16')
    call offramp_read(run, 0, 'int32', int32_array)
    call offramp_read(run, 0, 'scalar/int32', int32_scalar)
    call expect(all(int32_array == int32s) .and. int32_scalar == int32s(3), 'int32')
    call offramp_read(run, 0, 'int64', int64_array)
    call offramp_read(run, 0, 'scalar/int64', int64_scalar)
    call expect(all(int64_array == int64s) .and. int64_scalar == int64s(3), 'int64')
    call offramp_read(run, 0, 'float32', float32_array)
    call offramp_read(run, 0, 'scalar/float32', float32_scalar)
    call expect(all(float32_array == float32s) .and. float32_scalar == float32s(3), 'float32')
    call offramp_read(run, 0, 'float64', float64_array)
    call offramp_read(run, 0, 'scalar/float64', float64_scalar)
    call expect(all(float64_array == float64s) .and. float64_scalar == float64s(3), 'float64')
    call offramp_read(run, 0, 'complex64', complex64_array)
    call offramp_read(run, 0, 'scalar/complex64', complex64_scalar)
    call expect(all(complex64_array == complex64s) .and. complex64_scalar == complex64s(3), &
                'complex64')
    call offramp_read(run, 0, 'complex128', complex128_array)
    call offramp_read(run, 0, 'scalar/complex128', complex128_scalar)
    call expect(all(complex128_array == complex128s) .and. complex128_scalar == complex128s(3), &
                'complex128')
    call offramp_read(run, 0, 'int16', float64_array)
    call expect(all(float64_array == int16s), 'a conversion')
    call offramp_read(run, 0, padded_name, text)
    call expect(text // '|' == ' Grüße  |', 'padded text')
    call offramp_read(run, 0, 'empty', text)
    call expect(len(text) == 0, 'empty text')

  contains

    subroutine define(name, type)
      character(len=*), intent(in) :: name
      integer, intent(in) :: type
      call offramp_define(run, name, type, [3], array)
      call offramp_define(run, 'scalar/' // name, type, scalar)
    end subroutine define

  end subroutine kinds

  ! Step 0 is written with write, step 1 with write_block, step 2 with alloc. Each array counts
  ! from 0 in the order of memory.
  subroutine ranks(run)
    type(offramp_run), intent(in) :: run
    integer, parameter :: extents(15) = [2, 3, 4, 1, 5, 2, 3, 1, 2, 1, 1, 2, 1, 1, 3]
    integer, parameter :: zeros(15) = 0
    integer, allocatable :: a1(:)
    integer, allocatable :: a2(:,:)
    integer, allocatable :: a3(:,:,:)
    integer, allocatable :: a4(:,:,:,:)
    integer, allocatable :: a5(:,:,:,:,:)
    integer, allocatable :: a6(:,:,:,:,:,:)
    integer, allocatable :: a7(:,:,:,:,:,:,:)
    integer, allocatable :: a15(:,:,:,:,:,:,:,:,:,:,:,:,:,:,:)
    integer, pointer :: p0
    integer, pointer :: p1(:)
    integer, pointer :: p2(:,:)
    integer, pointer :: p3(:,:,:)
    integer, pointer :: p4(:,:,:,:)
    integer, pointer :: p5(:,:,:,:,:)
    integer, pointer :: p6(:,:,:,:,:,:)
    integer, pointer :: p7(:,:,:,:,:,:,:)
    integer, pointer :: p15(:,:,:,:,:,:,:,:,:,:,:,:,:,:,:)
    type(offramp_var) :: vars(0:15)
    character(len=8) :: names(0:15)
    integer :: r

    do r = 0, 15
      write (names(r), '(a, i0)') 'rank', r
      call offramp_define(run, names(r), OFFRAMP_INT32, extents(:r), vars(r))
    end do
    a1 = reshape(counting(product(extents(:1))), extents(:1))
    a2 = reshape(counting(product(extents(:2))), extents(:2))
    a3 = reshape(counting(product(extents(:3))), extents(:3))
    a4 = reshape(counting(product(extents(:4))), extents(:4))
    a5 = reshape(counting(product(extents(:5))), extents(:5))
    a6 = reshape(counting(product(extents(:6))), extents(:6))
    a7 = reshape(counting(product(extents(:7))), extents(:7))
    a15 = reshape(counting(product(extents(:15))), extents(:15))

    call offramp_begin_step(run, 0, 0)
    call offramp_write(vars(0), 0)
    call offramp_write(vars(1), a1)
    call offramp_write(vars(2), a2)
    call offramp_write(vars(3), a3)
    call offramp_write(vars(4), a4)
    call offramp_write(vars(5), a5)
    call offramp_write(vars(6), a6)
    call offramp_write(vars(7), a7)
    call offramp_write(vars(15), a15)
    call offramp_end_step(run)

    call offramp_begin_step(run, 1, 1)
    call offramp_write(vars(0), 0)
    call offramp_write_block(vars(1), zeros(:1), shape(a1), a1)
    call offramp_write_block(vars(2), zeros(:2), shape(a2), a2)
    call offramp_write_block(vars(3), zeros(:3), shape(a3), a3)
    call offramp_write_block(vars(4), zeros(:4), shape(a4), a4)
    call offramp_write_block(vars(5), zeros(:5), shape(a5), a5)
    call offramp_write_block(vars(6), zeros(:6), shape(a6), a6)
    call offramp_write_block(vars(7), zeros(:7), shape(a7), a7)
    call offramp_write_block(vars(15), zeros(:15), shape(a15), a15)
    call offramp_end_step(run)

    call offramp_begin_step(run, 2, 2)
    call offramp_alloc(vars(0), p0)
    p0 = 0
    call offramp_commit(vars(0), p0)
    call offramp_release(vars(0), p0)
    call offramp_alloc(vars(1), p1)
    p1 = a1
    call offramp_commit(vars(1), p1)
    call offramp_release(vars(1), p1)
    call offramp_alloc(vars(2), p2)
    p2 = a2
    call offramp_commit(vars(2), p2)
    call offramp_release(vars(2), p2)
    call offramp_alloc(vars(3), p3)
    p3 = a3
    call offramp_commit(vars(3), p3)
    call offramp_release(vars(3), p3)
    call offramp_alloc(vars(4), p4)
    p4 = a4
    call offramp_commit(vars(4), p4)
    call offramp_release(vars(4), p4)
    call offramp_alloc(vars(5), p5)
    p5 = a5
    call offramp_commit(vars(5), p5)
    call offramp_release(vars(5), p5)
    call offramp_alloc(vars(6), p6)
    p6 = a6
    call offramp_commit(vars(6), p6)
    call offramp_release(vars(6), p6)
    call offramp_alloc(vars(7), p7)
    p7 = a7
    call offramp_commit(vars(7), p7)
    call offramp_release(vars(7), p7)
    call offramp_alloc(vars(15), p15)
    p15 = a15
    call offramp_commit(vars(15), p15)
    call offramp_release(vars(15), p15)
    call offramp_end_step(run)
    call offramp_flush(run)

    a1 = -1
    call offramp_read(run, 2, names(1), a1, zeros(:1))
    call expect(all([a1] == counting(size(a1))), names(1))
    a2 = -1
    call offramp_read(run, 2, names(2), a2)
    call expect(all([a2] == counting(size(a2))), names(2))
    a3 = -1
    call offramp_read(run, 2, names(3), a3, zeros(:3))
    call expect(all([a3] == counting(size(a3))), names(3))
    a4 = -1
    call offramp_read(run, 2, names(4), a4)
    call expect(all([a4] == counting(size(a4))), names(4))
    a5 = -1
    call offramp_read(run, 2, names(5), a5, zeros(:5))
    call expect(all([a5] == counting(size(a5))), names(5))
    a6 = -1
    call offramp_read(run, 2, names(6), a6)
    call expect(all([a6] == counting(size(a6))), names(6))
    a7 = -1
    call offramp_read(run, 2, names(7), a7, zeros(:7))
    call expect(all([a7] == counting(size(a7))), names(7))
    a15 = -1
    call offramp_read(run, 2, names(15), a15, zeros(:15))
    call expect(all([a15] == counting(size(a15))), names(15))
  end subroutine ranks

  subroutine sections(run)
    type(offramp_run), intent(in) :: run
    type :: particle
      real(real64) :: mass
      integer :: id
      integer(int16) :: charge
    end type particle
    type(particle), target :: particles(4)
    integer, pointer :: ids(:)
    integer :: a(6, 5), back(6, 5), boxes(2, 2), i
    type(offramp_var) :: var

    a = reshape(counting(30), shape(a))
    particles = [(particle(0.5_real64 * i, 4 - i, 7_int16), i=1, 4)]
    ids => particles%id
    boxes = reshape([1, 2, 0, 3], [2, 2])

    call offramp_begin_step(run, 0, 0)
    call define('strided', [3, 2])
    call offramp_write(var, a(1:5:2, 2:5:3))
    call define('interior', [4, 3])
    call offramp_write(var, a(2:5, 2:4))
    call define('reversed', [6, 5])
    call offramp_write(var, a(6:1:-1, :))
    call define('transposed', [5, 6])
    call offramp_write(var, transpose(a))
    call define('row', [5])
    call offramp_write(var, a(2, :))
    call define('plane', [6, 1, 5])
    call offramp_write(var, a)
    call define('flat', [6, 5])
    call offramp_write(var, counting(30))
    call define('picked', [2, 5])
    call offramp_write(var, a([6, 1], :))
    call define('component', [4])
    call offramp_write(var, particles%id)
    call define('pointer', [4])
    call offramp_write(var, ids)
    call define('box', [3, 3])
    call offramp_write_block(var, boxes(1, :), boxes(2, :), a(1:3:2, 1:3))
    call define('scattered', [6, 4])
    call offramp_set_index(var, particles%id)
    call offramp_write(var, a(:, 1:4))
    call offramp_end_step(run)
    call offramp_flush(run)

    back = -1
    call offramp_read(run, 0, 'strided', back(1:5:2, 2:5:3))
    call expect(all(back(1:5:2, 2:5:3) == a(1:5:2, 2:5:3)) .and. count(back /= -1) == 6, 'strided')
    call offramp_read(run, 0, 'flat', back(3, 1:4), [1_int64, 2_int64], [2_int64, 2_int64])
    call expect(all(back(3, 1:4) == [a(2:3, 3:4)]), 'a box into a row')
    call offramp_read(run, 0, 'row', particles%id, [1])
    call expect(all(particles%id == a(2, 2:)) .and. all(particles%charge == 7), 'a component')

  contains

    subroutine define(name, shape)
      character(len=*), intent(in) :: name
      integer, intent(in) :: shape(:)
      call offramp_define(run, name, OFFRAMP_INT32, shape, var)
    end subroutine define

  end subroutine sections

  subroutine allocations(run)
    type(offramp_run), intent(in) :: run
    type(offramp_var) :: field, none
    real(real64), pointer :: old(:, :), flat(:), empty(:, :)
    real(real64), pointer, contiguous :: new(:, :)
    integer :: i, j

    call offramp_define(run, 'field', OFFRAMP_FLOAT64, [4, 3], field)
    call offramp_set_ghosts(field, [2, 0], [1, 1])
    call offramp_define(run, 'none', OFFRAMP_FLOAT64, [3, OFFRAMP_JOINED], none)
    call offramp_set_block(none, count=[3, 0])

    call offramp_begin_step(run, 0, 0)
    call offramp_alloc(field, old)
    call expect(all(lbound(old) == [-1, 1]) .and. all(ubound(old) == [5, 4]), 'the bounds')
    old = -1
    forall (i=1:4, j=1:3) old(i, j) = 10 * j + i
    call offramp_commit(field, old)
    call offramp_alloc(none, empty)
    call expect(all(shape(empty) == [3, 0]), 'an empty block')
    call offramp_commit(none, empty)
    call offramp_release(none, empty)
    call offramp_end_step(run)

    call offramp_begin_step(run, 1, 1)
    call offramp_alloc(field, new)
    new = 2 * old
    call offramp_commit(field, new)
    call offramp_release(field, old)
    call offramp_release(field, new)
    call expect(.not. associated(old) .and. .not. associated(new), 'release nullifies')
    call offramp_alloc(field, flat)
    call expect(lbound(flat, 1) == 1 .and. size(flat) == 28, 'a flat pointer')
    flat = -2
    call offramp_release(field, flat)
    call offramp_end_step(run)
  end subroutine allocations

end module arrays
